"""Questions about a plan, answered as data. The command line prints the answers."""

from lingsched.analysis.catalogue import describe
from lingsched.analysis.equality import Equality, equality
from lingsched.analysis.frameworks import values
from lingsched.analysis.landmarks import Landmarks, landmarks

__all__ = ["Equality", "Landmarks", "describe", "equality", "landmarks", "values"]
