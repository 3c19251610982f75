"""A metric on held-out data: its records, the rule that decays a factor, and that rule's state."""
