"""A reader who follows the tutorial in an empty folder sees what it shows, and what it claims."""

import contextlib
import csv
import doctest
import io
import re
import runpy
import shlex
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest

from lingsched.cli import main
from tests.support import ROOT

PAGE = ROOT / "docs" / "tutorial.md"

UNINTERRUPTED = "python train.py plan.yaml whole.csv"
STOPPED = "python train.py plan.yaml resumed.csv --stop 600"
RESUMED = "python train.py plan.yaml resumed.csv --resume"
FAULTY = "python train.py plan.yaml faulty.csv --resume --forget-optimizer"
COOLED = "python train.py cooled.yaml cooled.csv --resume"
COOLED_FROM_THE_START = "python train.py cooled.yaml again.csv"


class Result(NamedTuple):
    code: int
    printed: str
    shown: str


def run(command, shown):
    """Runs a command in this process, since a new one would spend seconds on importing PyTorch."""
    program, *args = shlex.split(command)
    with contextlib.redirect_stdout(io.StringIO()) as out, pytest.MonkeyPatch.context() as patch:
        if program == "python":
            patch.setattr(sys, "argv", args)
            with warnings.catch_warnings():
                warnings.simplefilter("error", UserWarning)  # A reader would see it.
                runpy.run_path(args[0], run_name="__main__")
            code = 0
        else:
            assert program == "lingsched"
            code = main(args)
    return Result(code, out.getvalue(), shown)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tutorial")


@pytest.fixture(scope="module")
def results(folder):
    """Follows the page from top to bottom, and gives the result of each command."""
    pytest.importorskip("torch")
    pytest.importorskip("matplotlib")
    page = PAGE.read_text(encoding="utf-8")
    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
            if language == "console":
                for command, shown in re.findall(r"^\$ (.*)\n([^$]*)", block, re.MULTILINE):
                    assert command not in found, "A second result would hide the first"
                    found[command] = run(command, shown)
            else:
                name = re.match(r"# (\w+\.\w+)\n", block)
                assert name, f"A block is a console or begins with its file's name:\n{block}"
                Path(name[1]).write_text(block, encoding="utf-8")
    return found


def loss(result):
    return float(result.printed.split()[-1])


def rates(log):
    with log.open() as rows:
        return {int(row["step"]): float(row["lr"]) for row in csv.DictReader(rows)}


def test_each_command_prints_what_is_shown(results):
    for command, result in results.items():
        is_as_shown = doctest.OutputChecker().check_output(
            result.shown, result.printed, doctest.ELLIPSIS
        )
        assert is_as_shown, f"$ {command}\n{result.printed}"


def test_only_the_planted_mistakes_exit_with_1(results):
    assert {command: result.code for command, result in results.items() if result.code} == {
        "lingsched check plan.yaml --lint-only --set schedules.learning_rate.final=0.1": 1,
        "lingsched audit plan.yaml faulty.csv": 1,
        "lingsched diff plan.yaml plan.yaml --set-b run.length=700 --until 600": 1,
    }


def test_the_run_has_the_rates_that_the_text_describes(results, folder):
    described = {step: 0.02 * min(step / 50, 1, (1000 - step) / 200) for step in range(1000)}
    assert rates(folder / "whole.csv") == pytest.approx(described, rel=1e-6)


def test_the_resumed_run_ends_on_the_loss_of_the_uninterrupted_one(results, folder):
    assert loss(results[RESUMED]) == loss(results[UNINTERRUPTED])
    assert rates(folder / "resumed.csv") == rates(folder / "whole.csv")


def test_the_faulty_run_warms_up_again_never_decays_and_ends_worse(results, folder):
    described = {step: 0.02 * min(step % 600 / 50, 1) for step in range(1000)}
    assert rates(folder / "faulty.csv") == pytest.approx(described, rel=1e-6)
    assert loss(results[FAULTY]) > 2 * loss(results[UNINTERRUPTED])


def test_the_plot_is_written(results, folder):
    assert (folder / "faulty.png").read_bytes().startswith(b"\x89PNG")


def test_the_cooldown_about_halves_the_loss(results):
    assert loss(results[COOLED]) == pytest.approx(loss(results[STOPPED]) / 2, rel=0.25)


def test_the_branch_ends_as_if_it_had_been_planned_from_the_start(results):
    assert loss(results[COOLED]) == loss(results[COOLED_FROM_THE_START])
