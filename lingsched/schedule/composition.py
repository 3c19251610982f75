"""Makes schedules and numbers into parts of other schedules, as `*` and `+` do."""

import numbers
from typing import Any

from lingsched.errors import ConfigError
from lingsched.hyperparams import registry, tree
from lingsched.run import Clock, Run
from lingsched.schedule.resolve import Resolvable, resolve
from lingsched.schedule.stateful import Stateful

# The combinators are looked up by name, since their module imports `BaseSchedule`, which uses this.
_COMBINATORS = {"*": "Product", "+": "Sum"}
# Params that resolve alike in the shortest run and in a very long one do so in any.
_PROBE_RUNS = (Run(length=1), Run(length=2**60))


def is_number(value: object) -> bool:
    """Returns whether a value stands for a constant schedule."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def constant(value: Any) -> Any:
    """Returns the Params of a constant schedule."""
    return registry.lookup("Constant").Params(value=value)


def as_params(schedule: Any) -> Any:
    """Returns Params that give a built schedule's values in any run, and that build to itself."""
    if schedule._constructor_arguments.keys() - {"run"}:
        raise ConfigError(
            f"This {type(schedule).__name__} was built with constructor arguments, which a copy of "
            "the whole would lose. Make them fields of its Params."
        )
    params = tree.clone(schedule.params, thaw=True)
    try:
        is_self_contained = all(resolve(params, Clock.of(r)).params == params for r in _PROBE_RUNS)
    except ConfigError:
        is_self_contained = False
    params._built = schedule
    if is_self_contained:
        return params
    # It has phases, which must fit the run, or it counts the run's batches. A saved copy must keep
    # that run, and a `Branch` that changes nothing does so.
    branch = registry.lookup("Branch")
    return branch.Params(schedule=params, original_run=schedule.run.params.Copy(), at=0, delay=0)


def combine(operator: str, left: Any, right: Any) -> Any:
    """Returns `left * right` or `left + right`. It is Params if either operand is.

    Args:
        operator: `*` or `+`.
        left: A built schedule, a schedule's Params or a number.
        right: The same. At most one of the two is a number.
    """
    operands = [left, right]
    if not all(is_number(each) or isinstance(each, Stateful | Resolvable) for each in operands):
        return NotImplemented
    schedules = [each for each in operands if not is_number(each)]
    if operator == "*" and len(schedules) == 1:
        [factor] = filter(is_number, operands)
        result = registry.lookup("Scaled").Params(schedule=schedules[0], factor=factor)
    else:
        cls = registry.lookup(_COMBINATORS[operator])
        parts = [part for each in operands for part in _flatten(each, cls)]
        result = cls.Params(schedules=[constant(p) if is_number(p) else p for p in parts])
    dtypes = [_params_of(each).dtype for each in schedules]
    if any(dtype != "float32" for dtype in dtypes):
        result.dtype = _widest(dtypes)
    if any(isinstance(each, Resolvable) for each in schedules):
        return result.Copy()  # A later edit of an operand must not change it.
    runs = [each.run for each in schedules if each.run != Run()]
    return result.Instantiate(run=runs[0] if runs else None)


def _params_of(operand: Any) -> Any:
    return operand if isinstance(operand, Resolvable) else operand.params


def _flatten(operand: Any, cls: type) -> list[Any]:
    """Returns the terms of an operand, so that `a + b + c` is one `Sum` and not a deep tree."""
    if is_number(operand) or _params_of(operand).cls is not cls:
        return [operand]
    if isinstance(operand, Stateful):
        # A view from `Replayed` has the children of the live schedule.
        return list(operand.children["schedules"]) if operand._replay is None else [operand]
    return list(operand.schedules or [operand])


def _widest(dtypes: list[Any]) -> Any:
    """Returns the dtype that a framework would promote these to."""
    if all(dtype == dtypes[0] for dtype in dtypes):
        return dtypes[0]
    return "float64" if any(dtype == "float64" for dtype in dtypes) else "float32"
