"""A user's formula gives in Python what it gives in the frameworks, where Python would raise."""

import math

import pytest
from numpy.testing import assert_allclose

from lingsched import curves, schedule
from lingsched.backends import PYTHON
from tests.backends.modes import RTOL, every_mode, run
from tests.support import python

INF, NAN = math.inf, math.nan

# A function of `xp` and of the value `t`, and its IEEE 754 result where `t` is 0.
AT_ZERO = {
    "capped root": (lambda xp, t: xp.minimum(1 / xp.sqrt(t), 0.1), 0.1),
    "division": (lambda xp, t: -1 / t, -INF),
    "zero by zero": (lambda xp, t: t / t, NAN),
    "remainder": (lambda xp, t: 1 % t, NAN),
    "negative power": (lambda xp, t: t**-1, INF),
    "overflow": (lambda xp, t: 1 / (t + 10) ** 400, 0),
    "overflow of a whole number": (lambda xp, t: xp.floor(t + 10) ** 400, INF),
    "complex result": (lambda xp, t: (t - 8) ** 0.5, NAN),
    "complex argument": (lambda xp, t: xp.abs((t - 8) ** 0.5), NAN),
    "complex comparison": (lambda xp, t: xp.where((t - 8) ** 0.5 > 1, 1.0, 2.0), 2),
    "branch not taken": (lambda xp, t: xp.where(t > 0, 1 / t, 3.0), 3),
}

CAPPED_ROOT = curves.Formula(lambda xp, t: xp.minimum(1 / xp.sqrt(t), 0.1))


class CappedRoot(schedule.BaseSchedule):
    def Curve(self, p):
        return CAPPED_ROOT


@every_mode
def test_arithmetic_never_raises(mode, dtype):
    for name, (function, expected) in AT_ZERO.items():
        formula = curves.Formula(lambda xp, step, f=function: f(xp, xp.to_float(step)))
        values = run(formula.evaluate, [0], mode, dtype)
        assert_allclose(values, expected, RTOL[dtype], err_msg=name)


def test_an_integer_step_is_divided_as_a_float_is():
    assert curves.Formula(lambda xp, step: 1 // step).evaluate(PYTHON, 0) == INF
    assert curves.Formula(lambda xp, step: step**-1).evaluate(PYTHON, 0) == INF
    assert curves.Formula(lambda xp, step: 2**step).evaluate(PYTHON, 2000) == INF


def test_a_schedule_gives_a_float_where_python_would_raise():
    s = CappedRoot.Params().Instantiate()
    assert s(0) == 0.1
    assert type(s(0)) is float
    assert s(0.0) == 0.1
    assert s(400) == 0.05


def test_a_concrete_step_gives_the_same_value_in_frameworks(tf, jax):
    s = CappedRoot.Params().Instantiate()
    for value in (s.Value(0), s.Value(tf.constant(0)), s.value(0)):
        assert float(value) == pytest.approx(0.1, rel=1e-7)


@pytest.mark.parametrize(
    ("curve", "step"),
    [
        (curves.Combination("mul", [CAPPED_ROOT, curves.Constant(1)]), 0),
        (curves.Switch([50], [curves.Constant(1), curves.Shift(CAPPED_ROOT, 50)]), 50),
        (curves.Cycle([CAPPED_ROOT], [1000], "steps"), 2000),
        (curves.Stairs(CAPPED_ROOT, 10, "every"), 9),
        (curves.Formula(lambda xp, t: CAPPED_ROOT.evaluate(xp, t)), 0),
    ],
)
def test_a_nested_formula_does_not_raise(curve, step):
    assert PYTHON.run(curve.evaluate, step) == 0.1


def test_a_source_override_survives_the_numpy_fallback():
    source = object()  # It is never read.
    formula = curves.Formula(lambda xp, t: xp.minimum(1 / t, curves.Live(source).evaluate(xp, t)))
    replay = curves.Replay(formula, {source: curves.Constant(0.25)})
    assert PYTHON.run(replay.evaluate, 0) == 0.25


def test_a_mistake_in_a_formula_still_raises():
    with pytest.raises(TypeError, match="NoneType"):
        curves.Formula(lambda xp, t: t + None).evaluate(PYTHON, 0)
    with pytest.raises(ZeroDivisionError):
        curves.Formula(lambda xp, t: t * (1 / 0)).evaluate(PYTHON, 0)
    with pytest.raises(AttributeError, match="'str' object has no attribute 'cosine'"):
        curves.Formula(lambda xp, t: "text".cosine).evaluate(PYTHON, 0)


def test_an_ordinary_step_does_not_load_numpy():
    code = (
        "import sys; from lingsched import backends, curves;"
        "formula = curves.Formula(lambda xp, t: xp.cos(t) / xp.round(t));"
        "formula.evaluate(backends.PYTHON, 5); print('numpy' in sys.modules)"
    )
    assert python(code) == "False\n"


@every_mode
def test_an_unknown_function_error_lists_the_available_ones(mode, dtype):
    formula = curves.Formula(lambda xp, t: xp.sqroot(t))
    message = r"xp has no sqroot: did you mean sqrt\? Choose from: abs, acos, .* to_float, where"
    with pytest.raises(AttributeError, match=message):
        run(formula.evaluate, [0], mode, dtype)


@every_mode
def test_a_repeated_factor_takes_an_integer_step(mode, dtype):
    values = run(lambda xp, step: xp.repeated(0.5, step), [0, 3], mode, dtype)
    assert_allclose(values, [1, 0.125], RTOL[dtype])
