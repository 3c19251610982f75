"""The ways in which a config may be written, each read to plain data with nothing in it run."""
