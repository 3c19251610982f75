"""The rounding that a log's text shows, against the formats that wrote it."""

import numpy as np
import pytest

from lingsched.analysis import audit
from lingsched.logs import read_log
from lingsched.schedule import WarmupStableDecay


def decimals(count):
    return lambda rates: np.full(len(rates), 0.5 * 10.0**-count)


def significant(count):
    def half_units(rates):
        powers = np.array([int(f"{rate:.{count - 1}e}".partition("e")[2]) for rate in rates])
        return 0.5 * 10.0 ** (powers - count + 1)

    return half_units


# How each writes a number, and the most by which that moves it.
FORMATS = {
    "%.4f": ("{:.4f}".format, decimals(4)),
    "%.6f": ("{:.6f}".format, decimals(6)),
    "%.10f": ("{:.10f}".format, decimals(10)),
    "%.1e": ("{:.1e}".format, significant(2)),
    "%.3E": ("{:.3E}".format, significant(4)),
    "%.18e": ("{:.18e}".format, significant(19)),
    "%.2g": ("{:.2g}".format, significant(2)),
    "%.3g": ("{:.3g}".format, significant(3)),
    "%.4g": ("{:.4g}".format, significant(4)),
    "%g": ("{:g}".format, significant(6)),
    "%.8g": ("{:.8g}".format, significant(8)),
    "round 5": (lambda rate: repr(round(rate, 5)), decimals(5)),
    "round 8": (lambda rate: repr(round(rate, 8)), decimals(8)),
    "float32": (lambda rate: str(np.float32(rate)), lambda rates: rates * 2.0**-24),
    "repr": (repr, np.zeros_like),
}


def logged(write, texts):
    return read_log(write("step,lr\n" + "".join(f"{n},{text}\n" for n, text in enumerate(texts))))


def random_rates(rng):
    rows = rng.integers(30, 300)
    peak, warmup = 10 ** rng.uniform(-3.3, -1), rng.uniform(0.02, 0.3)
    x = np.arange(rows) / rows
    decays = [0.5 + 0.5 * np.cos(np.pi * x), 1 - x, 0.01**x, (1 + 30 * x) ** -0.5]
    return peak * np.minimum(x / warmup, decays[rng.integers(len(decays))])


@pytest.mark.parametrize("name", FORMATS)
def test_the_rounding_holds_the_true_value_and_is_no_wider_than_the_formats(write, name):
    to_text, widest = FORMATS[name]
    strips = not name.endswith(("f", "e", "E"))
    rng = np.random.default_rng(0)
    undecided = 0
    for _ in range(40):
        rates = random_rates(rng)
        if name == "float32":
            rates = rates.astype(np.float32).astype(np.float64)
        log = logged(write, map(to_text, rates.tolist()))
        assert (np.abs(log.rates - rates) <= log.rounding + np.spacing(rates)).all()
        if log.remarks:
            undecided += 1
        else:
            assert (log.rounding <= widest(rates) * (1 + 1e-9))[rates > 0].all()
    assert undecided <= (10 if strips else 0)


@pytest.mark.parametrize(
    "rates",
    [
        [min(n, 10, 40 - n) / 10_000 for n in range(41)],
        [n // 8 / 100_000 for n in range(40)],
        [0.1] * 5 + [0.01] * 7 + [0.001] * 3,
        [0.001] * 3,
    ],
)
def test_round_values_do_not_pass_for_coarse_rounding(write, rates):
    log = logged(write, rates)
    assert (log.rounding <= 1e-5 * log.rates).all()
    assert "cannot tell round values from rounded ones" in log.remarks[0]


@pytest.mark.parametrize(
    ("changes", "kind", "step"),
    [({"peak": 0.02, "final": 2e-4}, "scale", 1), ({"final": 2e-4}, "field", 4)],
)
def test_an_exact_line_does_not_make_the_other_rows_exact(write, changes, kind, step):
    # The warm-up's thirds are rounded, while the decay happens to need no more than five digits.
    rates = np.interp(np.arange(103), [0, 3, 103], [0, 0.01, 1e-4])
    log = logged(write, map("{:.5g}".format, rates))
    assert (np.abs(log.rates - rates) <= log.rounding).all()
    true = {"peak": 0.01, "warmup": 3, "decay": 100, "final": 1e-4, "length": 103}
    assert audit(WarmupStableDecay(**true), log).match
    result = audit(WarmupStableDecay(**true | changes), log)
    assert result.departure.step == step
    assert [finding["kind"] for finding in result.findings] == [kind]


@pytest.mark.parametrize(
    ("texts", "bounds"),
    [
        (["0.000050", "0.000025", "0.000013"], [5e-7] * 3),
        (["0.0001", "0.0000", "0.0000"], [5e-5] * 3),
        (["0.000E+00", "1.000E-04", "nan"], [0, 5e-8, 0]),
        (["0.000333", "0.000667", "0.001"], [5e-7, 5e-7, 5e-6]),
    ],
)
def test_short_columns(write, texts, bounds):
    assert logged(write, texts).rounding.tolist() == bounds


@pytest.mark.parametrize(
    ("texts", "bounds"),
    [
        (["0.000025", "0.000013"], [5e-7] * 2),
        (["0.0002", "0.0002", "2e-05", "2e-05", "0.0", "0.0"], [5e-5] * 2 + [5e-6] * 4),
        (["0.1", "0.01", "0.001"], [5e-2, 5e-3, 5e-4]),
    ],
)
def test_round_values_may_be_rounded_to_the_digits_that_they_show(write, texts, bounds):
    assert logged(write, texts).possible_rounding.tolist() == bounds


def as_keras(rate):
    return f"{rate:.4f}" if rate > 1e-3 else f"{rate:.4e}"


COARSE_FORMATS = {
    **{form: form.__mod__ for form in ["%.1g", "%.2g", "%.0e", "%.1e", "%.4f", "%.6f"]},
    "round 4": lambda rate: repr(round(rate, 4)),
    "round 6": lambda rate: repr(round(rate, 6)),
    "float32": lambda rate: str(np.float32(rate)),
    "float32 as float": lambda rate: repr(float(np.float32(rate))),
    "Keras": as_keras,
}


@pytest.mark.parametrize("name", COARSE_FORMATS)
def test_the_possible_rounding_holds_the_true_value_down_to_one_digit(write, name):
    rng = np.random.default_rng(1)
    for _ in range(60):
        rates = random_rates(rng)[:: rng.choice([1, 7, 40])]
        if rng.random() < 0.4:  # A few levels, whose text looks most like round values.
            rates = rates.max() * rng.choice([0.1, 0.5, 1]) ** (np.arange(12) // 4)
        log = logged(write, map(COARSE_FORMATS[name], rates.tolist()))
        possible = log.rounding if log.possible_rounding is None else log.possible_rounding
        if log.rates.any():
            assert (np.abs(log.rates - rates) <= possible + 2.0**-23 * rates).all(), rates


@pytest.mark.parametrize("name", COARSE_FORMATS)
def test_no_correct_run_departs(write, name):
    rng = np.random.default_rng(2)
    for _ in range(12):
        peak = float(rng.choice([1, 2.5, 3, 6.25]) * 10.0 ** rng.integers(-4, -1))
        warmup, decay = rng.integers(1, 400, 2).tolist()
        steps = np.arange(0, 1000, rng.choice([10, 25, 200]))
        rates = np.interp(steps, [0, warmup, 1000 - decay, 1000], [0, peak, peak, 0]).tolist()
        rows = zip(steps, map(COARSE_FORMATS[name], rates), strict=True)
        log = read_log(write("step,lr\n" + "".join(f"{step},{text}\n" for step, text in rows)))
        plan = WarmupStableDecay(peak=peak, warmup=warmup, decay=decay, length=1000)
        assert audit(plan, log).verdict != "departs", plan
