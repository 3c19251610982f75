"""A program that was written against a release keeps working. `released.py` lists the names."""

import ast
import dataclasses
import functools
import importlib
import json

import pytest

import lingsched
from lingsched import early_stop, schedule
from lingsched.errors import MissingExtraError
from tests import released
from tests.support import CONFIGS, DATA

RELEASES = {
    path.stem: json.loads(path.read_text()) for path in sorted((DATA / "releases").iterdir())
}
MODULES = [(version, name) for version, pin in RELEASES.items() for name in pin["modules"]]
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def import_or_skip(name):
    try:
        return importlib.import_module(name)
    except MissingExtraError as error:
        pytest.skip(str(error))
    except ModuleNotFoundError as error:
        if error.name.startswith("lingsched"):
            raise
        pytest.skip(str(error))


def find(module, path):
    """What `Run.step_at` names, or `Run.Params().length`."""

    def member(holder, name):
        if name.endswith("()"):
            return getattr(holder, name.removesuffix("()"))()
        if dataclasses.is_dataclass(holder) and name in holder.__dataclass_fields__:
            return None
        return getattr(holder, name)

    return functools.reduce(member, path.split("."), import_or_skip(module))


def written_parameters(signature):
    """What `released.parameters` gives, from the text of a signature."""
    arguments = ast.parse(f"def f{signature}: pass").body[0].args
    positional = [(a.arg, "POSITIONAL_ONLY") for a in arguments.posonlyargs]
    positional += [(a.arg, "POSITIONAL_OR_KEYWORD") for a in arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    named = positional + [(a.arg, "KEYWORD_ONLY") for a in arguments.kwonlyargs]
    found = [
        (name, kind, None if default is None else ast.unparse(default))
        for (name, kind), default in zip(named, defaults + arguments.kw_defaults, strict=True)
    ]
    if arguments.vararg:
        found.append((arguments.vararg.arg, "VAR_POSITIONAL", None))
    if arguments.kwarg:
        found.append((arguments.kwarg.arg, "VAR_KEYWORD", None))
    return found


def breaks(old, new):
    """The ways in which a call that suited the parameters `old` could go wrong with `new`."""
    problems = []
    matched = set()
    for position, (name, kind, default) in enumerate(old):
        if kind in VARIADIC:
            if kind not in [new_kind for _, new_kind, _ in new]:
                problems.append(f"the variadic {name} is gone")
            continue
        if kind in POSITIONAL:
            successors = [p for p in new[position : position + 1] if p[1] in POSITIONAL]
        else:
            successors = new
        if kind != "POSITIONAL_ONLY":
            successors = [p for p in successors if p[0] == name and p[1] != "POSITIONAL_ONLY"]
        if not successors:
            problems.append(f"{name} is gone, or has moved")
            continue
        new_name, _, new_default = successors[0]
        matched.add(new_name)
        if default == "..." and new_default is None:
            problems.append(f"{name} has lost its default")
        if default not in (None, "...", new_default):
            problems.append(f"the default of {name} was {default}, and is {new_default}")
    for name, kind, default in new:
        if name not in matched and kind not in VARIADIC and default is None:
            problems.append(f"the new {name} has no default")
    return problems


@pytest.mark.parametrize(("version", "module"), MODULES)
def test_every_released_name_takes_the_same_calls(version, module):
    problems = []
    for path, detail in RELEASES[version]["modules"][module].items():
        value = find(module, path)
        if detail.startswith("("):
            found = breaks(written_parameters(detail), released.parameters(value))
            problems += [f"{path}: {problem}" for problem in found]
        elif detail.startswith("= ") and detail != f"= {released.spelled(value)}":
            problems.append(f"{path} was {detail}, and is {value!r}")
        elif detail.startswith("is ") and value is not find(*detail[3:].split(":")):
            problems.append(f"{path} no longer {detail}")
    assert problems == []


@pytest.mark.parametrize("version", RELEASES)
def test_every_released_flag_is_still_there(version):
    assert set(RELEASES[version]["flags"]) - set(released.flags()) == set()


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


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("(a, b=1, *, c=2)", True),
        ("(a, b=1, c=2, d=3)", True),
        ("(a=0, b=1, *, c=2, **more)", True),
        ("(a, *, b=1, c=2)", False),
        ("(a, /, b=1, *, c=2)", False),
        ("(b=1, a=0, *, c=2)", False),
        ("(a, b=5, *, c=2)", False),
        ("(a, b, *, c=2)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=2, d)", False),
    ],
)
def test_the_comparison_of_signatures_can_fail(new, is_compatible):
    problems = breaks(written_parameters("(a, b=1, *, c=2)"), written_parameters(new))
    assert (problems == []) == is_compatible
