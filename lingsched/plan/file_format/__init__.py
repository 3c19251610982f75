"""A plan as a file or a mapping: parsing, overrides and saving."""
