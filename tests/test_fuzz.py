"""Mangled and extreme input gives a value or a `ConfigError`, and never another exception."""

import contextlib
import itertools

import pytest

from lingsched import ConfigError, Plan, analysis
from tests.cases import CASES, spec
from tests.fuzz import PARSERS, attempts, is_fault
from tests.support import params


@pytest.mark.parametrize("name", PARSERS)
@pytest.mark.slow
def test_mangled_input_gives_a_value_or_a_config_error(name):
    if name == "event_files":
        pytest.importorskip("tensorboard")
    results = list(itertools.islice(attempts(name, seed=0), 200))
    assert [(text, error) for text, error in results if is_fault(error)] == []
    # If all were refused, the code behind the parser would have gone untested.
    assert any(error is None for _, error in results)


@pytest.mark.filterwarnings("ignore")
# The smallest float above 0, nearly the largest, and half of `limits.LAST_STEP`.
@pytest.mark.parametrize("extreme", [5e-324, 1e308, 2**61])
def test_an_extreme_field_is_refused_at_once_or_never(extreme):
    accepted = []
    for case in CASES:
        p = params(case)
        for name, value in p.IterParams():
            if isinstance(value, int | float):
                with contextlib.suppress(ConfigError):
                    accepted.append(p.Copy().Set(**{name: extreme}).Instantiate())
    assert accepted
    for s in accepted:
        assert type(s(7)) is float
        assert s([0, 10**9]).shape == (2,)


def test_a_warmup_too_long_for_a_float_is_linted():
    endless = spec("TransformerSchedule", warmup_steps=1e9, worker_replicas=1e308)
    p = Plan.Params().Set(schedules={"lr": params(endless)})
    p.run.length = 100
    assert "zero-rate" in [found.code for found in analysis.lint(p.Instantiate())]
