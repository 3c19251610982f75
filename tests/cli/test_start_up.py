"""Which modules a new process imports, since that determines its start-up time."""

import gzip
import json
import pkgutil
import shlex

import pytest
from ruamel.yaml import YAML

import lingsched
from lingsched import analysis
from lingsched.config import tool_names
from lingsched.config.tools.common import recognition
from tests.support import CONFIGS, ROOT, python

FRAMEWORKS = {"tensorflow", "keras", "jax", "optax", "torch", "matplotlib"}
# Importing any module also imports its package, so these cover everything below them.
READERS_AND_ADAPTERS = {
    "lingsched.adapters",
    "lingsched.config.formats",
    "lingsched.config.tools",
    "lingsched.converters",
    "lingsched.logs",
}
HEAVY_ANALYSIS = {"lingsched.analysis.auditing", "lingsched.analysis.plots"}
NOT_NEEDED_TO_LOAD = FRAMEWORKS | READERS_AND_ADAPTERS | {"lingsched.analysis"}
RUN_AND_LIST_MODULES = """
import sys
from lingsched.cli import main
assert main(sys.argv[1:]) == 0
print("\\n", *sys.modules)
"""


LOAD_AND_LIST_MODULES = """
import sys
import lingsched
*paths, nested = sys.argv[1:]
for path in paths:
    p = lingsched.load(path)
    lingsched.load(path, ["run.length=2000"], tool="lingsched")
lingsched.load(nested, ["run.length=2000"], key="train.plan")
lingsched.from_dict(lingsched.to_dict(p), ["run.length=2000"]).Instantiate()
print(*sys.modules)
"""


@pytest.fixture
def plan_files(write):
    """One plan in each of its formats. The last file has it under the key `train.plan`."""
    data = {"schedules": {"learning_rate": {"cls": "Cosine", "total_steps": 1000}}}
    return [
        write("schedules:\n  learning_rate: {cls: Cosine, total_steps: 1000}"),
        write(json.dumps(data), "plan.json"),
        write(gzip.compress(json.dumps(data).encode()), "plan.json.gz"),
        write(lingsched.from_dict(data).ToText(), "params.txt"),
        write(json.dumps({"model": {"width": 8}, "train": {"plan": data}}), "nested.json"),
    ]


def loaded_by(*args):
    return set(python(RUN_AND_LIST_MODULES, *args).splitlines()[-1].split())


def test_loading_a_plan_imports_no_readers(plan_files):
    loaded = set(python(LOAD_AND_LIST_MODULES, *plan_files).split())
    assert "lingsched.plan.file_format" in loaded
    assert not loaded & NOT_NEEDED_TO_LOAD


def test_linting_a_plan_imports_no_readers(plan_files):
    keys = ["--key=."] * (len(plan_files) - 1) + ["--key=train.plan"]
    loaded = loaded_by("check", "--lint-only", "--set=run.length=1000", *keys, *plan_files)
    assert not loaded & (FRAMEWORKS | READERS_AND_ADAPTERS | HEAVY_ANALYSIS)


def test_the_pre_commit_hook_imports_no_framework_and_no_readers(write):
    [hook] = YAML().load(ROOT / ".pre-commit-hooks.yaml")
    _, *args = shlex.split(hook["entry"])
    jax_plan = write("schedules: {lr: {cls: jax.Constant, value: 0.1}}")
    loaded = loaded_by(*args, jax_plan, *CONFIGS.glob("*.yaml"))
    assert "lingsched.plan.lint" in loaded
    assert not loaded & (FRAMEWORKS | READERS_AND_ADAPTERS | HEAVY_ANALYSIS)


def test_importing_the_package_imports_no_readers():
    loaded = set(python("import sys, lingsched; print(*sys.modules)").split())
    assert not loaded & (NOT_NEEDED_TO_LOAD | {"numpy"})


def test_no_lazy_export_has_the_name_of_a_submodule():
    submodules = {module.name for module in pkgutil.iter_modules(analysis.__path__)}
    assert submodules.isdisjoint(analysis._LAZY_IMPORTS)


def test_lazy_exports_are_listed_and_a_misspelled_one_is_refused():
    assert set(analysis.__all__) <= set(dir(analysis))
    with pytest.raises(AttributeError, match="no attribute 'audits'"):
        _ = analysis.audits


@pytest.mark.parametrize("name", tool_names.TOOLS)
def test_each_tool_is_listed_under_its_own_name(name):
    assert recognition.get_tool(name).name == name
