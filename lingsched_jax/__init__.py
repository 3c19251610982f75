"""The JAX side of lingsched, under the names of `lingvo.jax`."""
