"""Parsers for the other syntaxes of a config. Each returns plain data and executes nothing."""
