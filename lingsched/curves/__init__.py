"""The nodes that schedules are built from. Each defines its formula once, for all frameworks.

A schedule's `Curve` method returns a tree of them. `Formula` takes any function of the step;
`Ramp`, `Switch` and `Combination` cover most of the rest.
"""

from lingsched.curves.base import Breakpoint, Constant, Curve, Placement, Role
from lingsched.curves.live import Live, Replay
from lingsched.curves.nodes import Callback, Combination, Formula, Opaque
from lingsched.curves.periodic import Cycle, Stairs, Waves
from lingsched.curves.piecewise import Ramp, Shift, Switch, table
from lingsched.curves.retimed import Hold
from lingsched.curves.shapes import COSINE, GEOMETRIC, LINEAR, Shape

__all__ = [
    "COSINE",
    "GEOMETRIC",
    "LINEAR",
    "Breakpoint",
    "Callback",
    "Combination",
    "Constant",
    "Curve",
    "Cycle",
    "Formula",
    "Hold",
    "Live",
    "Opaque",
    "Placement",
    "Ramp",
    "Replay",
    "Role",
    "Shape",
    "Shift",
    "Stairs",
    "Switch",
    "Waves",
    "table",
]
