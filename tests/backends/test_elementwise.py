"""Each function of `xp` gives mpmath's answer in every backend, for arrays and for numbers."""

import math
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lingsched import backends, curves
from lingsched.backends.base import FUNCTIONS
from tests.backends.modes import RTOL, every_mode, run, run_each

INF, NAN = math.inf, math.nan

# float32 represents each of these exactly.
NUMBERS = [-40.0, -2.5, -1.0, -0.5, 0.0, 2.0**-20, 0.5, 0.75, 1.0, 1.5, 2.5, 3.0, 40.0]

# Each function in mpmath, and its IEEE 754 result at -inf and at inf.
UNARY = {
    "exp": (mpmath.exp, 0, INF),
    "expm1": (mpmath.expm1, -1, INF),
    "log": (mpmath.log, NAN, INF),
    "log1p": (mpmath.log1p, NAN, INF),
    "log2": (lambda x: mpmath.log(x, 2), NAN, INF),
    "log10": (mpmath.log10, NAN, INF),
    "sqrt": (mpmath.sqrt, NAN, INF),
    "square": (lambda x: x**2, INF, INF),
    "sin": (mpmath.sin, NAN, NAN),
    "cos": (mpmath.cos, NAN, NAN),
    "tan": (mpmath.tan, NAN, NAN),
    "arcsin": (mpmath.asin, NAN, NAN),
    "arccos": (mpmath.acos, NAN, NAN),
    "arctan": (mpmath.atan, -math.pi / 2, math.pi / 2),
    "asin": (mpmath.asin, NAN, NAN),
    "acos": (mpmath.acos, NAN, NAN),
    "atan": (mpmath.atan, -math.pi / 2, math.pi / 2),
    "sinh": (mpmath.sinh, -INF, INF),
    "cosh": (mpmath.cosh, INF, INF),
    "tanh": (mpmath.tanh, -1, 1),
    "abs": (mpmath.fabs, INF, INF),
    "sign": (mpmath.sign, -1, 1),
    "floor": (mpmath.floor, -INF, INF),
    "ceil": (mpmath.ceil, -INF, INF),
    "round": (mpmath.nint, -INF, INF),
}


def exact(name, x):
    """The function's real value, or NaN if it has none."""
    function, at_minus_inf, at_inf = UNARY[name]
    if math.isnan(x):
        return NAN
    if math.isinf(x):
        return at_inf if x > 0 else at_minus_inf
    with mpmath.workdps(50):
        value = function(mpmath.mpf(x))
    return NAN if isinstance(value, mpmath.mpc) else float(value)


def apply(name):
    """A formula that calls one function on the step as a value."""
    return lambda xp, x: getattr(xp, name)(xp.to_float(x))


def test_no_function_is_left_out_of_these_tests():
    tested_separately = {"power", "minimum", "maximum", "where", "isnan", "isfinite"}
    tested_separately |= {"logical_and", "logical_or", "logical_not"}
    assert set(FUNCTIONS) == set(UNARY) | tested_separately


@every_mode
def test_functions_of_an_array(mode, dtype):
    numbers = [*NUMBERS, -INF, INF, NAN]
    for name in UNARY:
        expected = [exact(name, x) for x in numbers]
        assert_allclose(run(apply(name), numbers, mode, dtype), expected, RTOL[dtype], err_msg=name)


@every_mode
def test_functions_of_a_python_number(mode, dtype):
    # 0.3 would reveal a cast to float32, and 0 and -2 are outside several domains.
    calls = [(name, x) for name in UNARY for x in (0.3, 0, -2)]
    calls += [("sqrt", 5 * 10**9), ("log", 10**30), ("exp", 1000), ("round", 2.5), ("cos", INF)]
    values = run_each(lambda xp: [getattr(xp, name)(x) for name, x in calls], mode, dtype)
    for (name, x), value in zip(calls, values, strict=True):
        assert_allclose(value, exact(name, x), RTOL[dtype], err_msg=f"{name}({x})")


@every_mode
def test_functions_of_an_integer_step(mode, dtype):
    steps = [0, 3, 2 * 10**9]
    for name in ("sqrt", "square", "log2", "arctan", "abs", "sign"):
        values = run(lambda xp, step, name=name: getattr(xp, name)(step), steps, mode, dtype)
        assert_allclose(values, [exact(name, step) for step in steps], RTOL[dtype], err_msg=name)


@every_mode
def test_rounding_keeps_every_digit_of_an_integer_step(mode, dtype):
    def last_digit(xp, step):
        return xp.round(xp.ceil(xp.floor(step))) % 10

    assert run(last_digit, [2**24 + 1], mode, dtype) == [7]  # 16,777,217


@every_mode
def test_round_rounds_half_to_even(mode, dtype):
    numbers = [-1.5, -0.5, 0.5, 1.5, 2.5, 0.5 - 2**-25, 2.0**22 + 0.5, 2.0**23 + 1]
    expected = [-2, 0, 0, 2, 2, 0, 2**22, 2**23 + 1]
    assert_array_equal(run(apply("round"), numbers, mode, dtype), expected)


@every_mode
def test_a_logarithm_is_exact_at_each_power_of_its_base(mode, dtype):
    for name, base, exponents in (("log2", 2.0, range(-100, 101)), ("log10", 10.0, range(-30, 31))):
        powers = [base**exponent for exponent in exponents]
        assert_array_equal(run(apply(name), powers, mode, dtype), exponents)


@every_mode
def test_a_logarithm_reaches_the_ends_of_float32(mode, dtype):
    numbers = [1.5 * 2.0**-126, 1.75 * 2.0**127]
    for name in ("log2", "log10"):
        expected = [exact(name, x) for x in numbers]
        assert_allclose(run(apply(name), numbers, mode, dtype), expected, RTOL[dtype])


def test_a_logarithm_has_its_gradient_at_a_power_of_its_base(jax, tf):
    expected = 1 / (8 * math.log(2))
    assert jax.grad(backends.get("jax").log2)(8.0) == pytest.approx(expected, rel=1e-6)
    x = tf.Variable(8.0)
    with tf.GradientTape() as tape:
        y = backends.get("tf").log2(x)
    assert float(tape.gradient(y, x)) == pytest.approx(expected, rel=1e-6)


@every_mode
def test_the_constants(mode, dtype):
    values = run_each(lambda xp: [xp.pi, xp.e, xp.inf], mode, dtype)
    assert_allclose(values, [float(mpmath.pi), float(mpmath.e), INF], RTOL[dtype])


@every_mode
def test_functions_of_two_python_numbers(mode, dtype):
    def compute(xp):
        return [
            xp.power(2, -1),
            xp.power(10, 20),
            xp.power(-2, 3),
            xp.power(0, -1),
            xp.power(-8, 0.5),
            xp.minimum(5 * 10**9, 0.3),
            xp.maximum(5 * 10**9, 1),
            xp.where(False, 1, 0.3),
            xp.sigmoid(0),
        ]

    expected = [0.5, 1e20, -8, INF, NAN, 0.3, 5e9, 0.3, 0.5]
    assert_allclose(run_each(compute, mode, dtype), expected, RTOL[dtype])


@every_mode
def test_an_integer_step_does_not_truncate_the_other_argument(mode, dtype):
    formulas = [
        (lambda xp, step: xp.power(0.5, step), [1, 0.125]),
        (lambda xp, step: xp.power(step, -1), [INF, 1 / 3]),
        (lambda xp, step: xp.minimum(step, 0.5), [0, 0.5]),
        (lambda xp, step: xp.maximum(xp.to_float(0.5), step), [0.5, 3]),
        (lambda xp, step: xp.where(step < 1, 0.5, step), [0.5, 3]),
    ]
    for formula, expected in formulas:
        assert_allclose(run(formula, [0, 3], mode, dtype), expected, RTOL[dtype])


@every_mode
def test_minimum_and_maximum_propagate_nan(mode, dtype):
    if mode == "tf-xla" and pytest.importorskip("tensorflow").__version__.startswith("2.16."):
        pytest.skip("its XLA drops a NaN, as docs/formulas.md says")
    formulas = [
        lambda xp, x: xp.minimum(x, 1.0),
        lambda xp, x: xp.minimum(1.0, x),
        lambda xp, x: xp.maximum(x, 1.0),
        lambda xp, x: xp.maximum(1.0, x),
    ]
    for formula in formulas:
        assert_array_equal(run(formula, [NAN, 1.0], mode, dtype), [NAN, 1])


@every_mode
def test_conditions(mode, dtype):
    conditions = [
        (lambda xp, x: xp.isnan(x), [0, 0, 0, 1]),
        (lambda xp, x: xp.isfinite(x), [1, 1, 0, 0]),
        (lambda xp, x: xp.isfinite(3), [1, 1, 1, 1]),
        (lambda xp, x: xp.logical_and(x > 0, x < 5), [0, 1, 0, 0]),
        (lambda xp, x: xp.logical_or(x < 0, x > 5), [1, 0, 1, 0]),
        (lambda xp, x: xp.logical_not(x > 0), [1, 0, 0, 1]),
        (lambda xp, x: xp.logical_and(x > 0, xp.logical_not(False)), [0, 1, 1, 0]),
    ]
    for condition, expected in conditions:

        def formula(xp, x, condition=condition):
            return xp.where(condition(xp, x), 1.0, 0.0)

        assert_array_equal(run(formula, [-1.0, 2.0, INF, NAN], mode, dtype), expected)


class MinimalBackend(backends.Backend):
    """A third party's backend, whose namespace has only a few functions."""

    name = "minimal"

    def __init__(self):
        names = ["exp", "expm1", "log", "log1p", "sin", "sqrt", "floor"]
        names += ["power", "minimum", "maximum", "where"]
        functions = {name: getattr(np, name) for name in names}
        super().__init__("float64", SimpleNamespace(**functions, acos=np.arccos))


def test_a_backend_may_lack_functions_that_its_formulas_do_not_use():
    xp = MinimalBackend()
    assert xp.sqrt(9) == 3
    assert xp.arccos(1) == 0
    assert xp.pi == math.pi
    with pytest.raises(AttributeError, match=r"xp has no cos: .*from: acos, arccos, e, elapsed"):
        curves.Formula(lambda xp, step: xp.cos(step)).evaluate(xp, 0)
