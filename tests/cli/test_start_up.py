"""What a new process loads, which decides how soon it answers."""

import pkgutil
import shlex

import pytest
from ruamel.yaml import YAML

from lingsched import analysis
from lingsched.config.tools import recognition
from tests.support import CONFIGS, ROOT, python

FRAMEWORKS = {"tensorflow", "keras", "jax", "optax", "torch", "matplotlib"}
FOR_OTHER_WORK = {
    "lingsched.logs",
    "lingsched.analysis.auditing",
    "lingsched.analysis.plots",
    "lingsched.config.tools.transformers",
    "lingsched.config.tools.megatron",
    "lingsched.config.tools.timm",
}
RUN_AND_LIST_MODULES = """
import sys
from lingsched.cli import main
assert main(sys.argv[1:]) == 0
print("\\n", *sys.modules)
"""


def loaded_by(*args):
    return set(python(RUN_AND_LIST_MODULES, *args).splitlines()[-1].split())


def test_the_hook_for_pre_commit_loads_no_framework_and_no_readers(write):
    [hook] = YAML().load(ROOT / ".pre-commit-hooks.yaml")
    _, *args = shlex.split(hook["entry"])
    of_jax = write("schedules: {lr: {cls: jax.Constant, value: 0.1}}")
    loaded = loaded_by(*args, of_jax, *CONFIGS.glob("*.yaml"))
    assert "lingsched.plan.lint" in loaded
    assert not loaded & (FRAMEWORKS | FOR_OTHER_WORK)


def test_importing_the_package_loads_no_readers():
    loaded = set(python("import sys, lingsched; print(*sys.modules)").split())
    assert not loaded & (FRAMEWORKS | FOR_OTHER_WORK | {"numpy"})


def test_no_name_that_waits_for_its_first_use_is_a_submodules():
    submodules = {module.name for module in pkgutil.iter_modules(analysis.__path__)}
    assert submodules.isdisjoint(analysis._ON_FIRST_USE)


def test_names_that_wait_are_listed_and_a_misspelt_one_is_refused():
    assert set(analysis.__all__) <= set(dir(analysis))
    with pytest.raises(AttributeError, match="no attribute 'audits'"):
        _ = analysis.audits


@pytest.mark.parametrize("name", recognition.NAMES[:-2])
def test_each_tool_is_listed_under_its_own_name(name):
    assert recognition.named(name).name == name
