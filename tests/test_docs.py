"""Every example in the README and the docs runs."""

import doctest
import re

import pytest

import lingsched
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def scratch_checkout(tmp_path, monkeypatch):
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    monkeypatch.chdir(tmp_path)


@every_page
def test_python_examples_run(page):
    examples = blocks(page, "python")
    assert all(example.startswith(">>>") for example in examples)
    for package in re.findall(
        r"import (tensorflow|jax|optax|keras|torch|matplotlib)", "".join(examples)
    ):
        pytest.importorskip(package)
    test = doctest.DocTestParser().get_doctest(
        "\n".join(examples), {"__name__": "docs"}, page.name, None, 0
    )
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0


@every_page
def test_configs_load(page, write):
    for example in blocks(page, "yaml"):
        assert len(lingsched.load(write(example)).Instantiate()) >= 1


@every_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
