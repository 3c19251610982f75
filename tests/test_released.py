"""Every name that a release documented still exists. `released.py` lists the names."""

import importlib
import pkgutil

import pytest

import lingsched
from docs.public import PUBLIC_MODULES
from lingsched import early_stop, schedule
from lingsched.errors import MissingExtraError
from tests import released
from tests.support import CONFIGS, DATA

PINNED = {line for path in (DATA / "releases").iterdir() for line in path.read_text().splitlines()}
FLAGS = {line for line in PINNED if " " in line}


def import_or_skip(name):
    try:
        return importlib.import_module(name)
    except MissingExtraError as error:
        pytest.skip(str(error))
    except ModuleNotFoundError as error:
        if error.name.startswith("lingsched"):
            raise
        pytest.skip(str(error))


def exists(name):
    try:
        pkgutil.resolve_name(name)
    except AttributeError:
        return False
    return True


def module_of(name):
    return max((module for module in PUBLIC_MODULES if name.startswith(f"{module}.")), key=len)


@pytest.mark.parametrize("module", sorted({module_of(name) for name in PINNED - FLAGS}))
def test_every_released_name_still_exists(module):
    import_or_skip(module)
    names = [name for name in sorted(PINNED - FLAGS) if module_of(name) == module]
    assert [name for name in names if not exists(name)] == []


def test_every_released_flag_still_exists():
    assert FLAGS - set(released.flags()) == set()


def test_the_documented_attributes_of_instances_are_still_there():
    plan = lingsched.load(CONFIGS / "digits.yaml").Instantiate()
    stop = early_stop.EarlyStop.Params().Instantiate()
    expected = [
        (plan, {"params", "run", "optimizer", "total_steps"}),
        (plan.run, {"params", "total_steps", "end"}),
        (plan.optimizer, {"name", "values", "clip_norm", "accumulate"}),
        (schedule.ConstantOne.Params().Instantiate(), {"params", "written", "children", "curve"}),
        (stop, {"params", "metric_history", "best_step", "last_step"}),
    ]
    for instance, names in expected:
        assert names <= set(dir(instance))
