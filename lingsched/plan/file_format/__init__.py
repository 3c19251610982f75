"""A plan's own file format: `loading` and `saving`, and the parsers and overrides that they use."""
