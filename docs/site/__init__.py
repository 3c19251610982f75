"""Builds the docs site with Sphinx: `python -m docs.site`."""
