"""Assertions for your own test suite. They need no test runner, and load frameworks when called."""

from lingsched.testing.equivalence import Compared, assert_equivalent

__all__ = ["Compared", "assert_equivalent"]
