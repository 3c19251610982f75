import contextlib
import itertools

import pytest

from lingsched import ConfigError, Plan, analysis
from tests.cases import CASES, spec
from tests.fuzz import PARSERS, attempts
from tests.support import params


@pytest.mark.parametrize("name", PARSERS)
def test_mangled_input_gives_a_value_or_a_config_error(name):
    results = list(itertools.islice(attempts(name, seed=0), 200))
    assert [(t, e) for t, e in results if e and not isinstance(e, ConfigError)] == []
    assert any(error is None for _, error in results)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("extreme", [5e-324, 1e308, 2**61])
def test_an_extreme_field_is_refused_at_once_or_never(extreme):
    built = []
    for p in map(params, CASES):
        for name in (name for name, value in p.IterParams() if isinstance(value, int | float)):
            with contextlib.suppress(ConfigError):
                built.append(p.Copy().Set(**{name: extreme}).Instantiate())
    assert {(type(s(7)), s([0, 10**9]).shape) for s in built} == {(float, (2,))}


def test_a_warmup_too_long_for_a_float_is_linted():
    endless = spec("TransformerSchedule", warmup_steps=1e9, worker_replicas=1e308)
    p = Plan.Params().Set(schedules={"lr": params(endless)}, **{"run.length": 100})
    assert "zero-rate" in [found.code for found in analysis.lint(p.Instantiate())]
