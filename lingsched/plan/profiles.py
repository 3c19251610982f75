"""The name under which `docs/generate.py` imports `CurveScan`."""

from lingsched.plan.sampling import CurveScan as profile

__all__ = ["profile"]
