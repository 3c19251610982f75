"""The site's formulas say what the docstrings do, and a broken link or name fails its build."""

import subprocess
import sys

import pytest

from docs.latex import with_formulas
from docs.site import pages
from tests.support import ROOT


@pytest.mark.parametrize(
    ("code", "latex"),
    [
        ("a - (b - c)", r"a - \left(b - c\right)"),
        ("(a + b) * c / d", r"\left(a + b\right) \cdot \frac{c}{d}"),
        ("a / (b * c)", r"\frac{a}{b \cdot c}"),
        ("(t+1)^-0.5", r"\left(t + 1\right)^{-0.5}"),
        ("r = sqrt(a_b)", r"r = \sqrt{\mathit{a\_b}}"),
    ],
)
def test_a_formula_becomes_maths(code, latex):
    assert with_formulas(f"It is `{code}`.") == f"It is $`{latex}`$."


def test_other_code_stays_code():
    text = "`peak`, `2B tokens` and `PolynomialDecay(cycle=True)`"
    assert with_formulas(text) == text


def test_the_build_fails_on_each_broken_thing_and_on_nothing_else(tmp_path, monkeypatch):
    sound = [
        "[a](../README.md#home) [b](../configs) [c](../configs/a.yaml)",
        "`lingsched.load(path)`",
        r"$\sqrt{t}$",
    ]
    broken = {
        "no-page": "[a](no-page.md)",
        "no-file": "[a](../configs/no-file.yaml)",
        "no-anchor": "[a](../README.md#no-anchor)",
        "lingsched.no_name": "`lingsched.no_name`",
        "nocommand": r"$\nocommand{t}$",
    }
    files = {
        "README.md": "# Home\n",
        "configs/a.yaml": "version: 1\n",
        "docs/page.md": "\n\n".join(["# Page", *sound, *broken.values()]),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(pages, "NAVIGATION", {"All": ["page"]})
    pages.gather(tmp_path, tmp_path / "source")

    script = "import sys; from docs.site.__main__ import build; sys.exit(build(*sys.argv[1:]))"
    command = [sys.executable, "-c", script, tmp_path / "source", tmp_path / "site"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert result.returncode == 1
    assert result.stderr.count("WARNING") == len(broken), result.stderr
    for name in broken:
        assert name in result.stderr
