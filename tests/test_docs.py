"""Every example in the README and the docs runs."""

import doctest
import re
import shlex

import pytest

import lingsched
from docs import generate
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
        r"(?:import|from) (tensorflow|jax|optax|keras|torch|matplotlib)", "".join(examples)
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
def test_commands_run_and_print_what_is_shown(page, cli, write):
    for log in blocks(page, "csv"):
        write(log, "rates.csv")
    sessions = blocks(page, "console")
    examples = [found for s in sessions for found in re.findall(r"^\$ (.*)\n([^$]*)", s, re.M)]
    examples += [(line, "...") for script in blocks(page, "sh") for line in script.splitlines()]
    for command, shown in examples:
        program, *args = shlex.split(command, comments=True)
        if program == "make":  # `make test` cannot run inside itself.
            assert f"\n{args[0]}:" in (ROOT / "Makefile").read_text()
            continue
        assert program == "lingsched"
        for package in {"check": ["tensorflow", "jax"], "plot": ["matplotlib"]}.get(args[0], []):
            pytest.importorskip(package)
        code, out, err = cli(*args)
        assert code < 2, err
        assert doctest.OutputChecker().check_output(shown, out, doctest.ELLIPSIS), out


@every_page
def test_every_block_is_of_a_kind_that_runs_or_is_no_code(page):
    kinds = re.findall(r"^```(.*)\n(?s:.*?)^```", page.read_text(), re.MULTILINE)
    assert set(kinds) <= {"python", "yaml", "sh", "console", "csv", "text"}


@every_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", prose):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", t.replace(" ", "-")) for t in titles]


def test_the_reference_is_what_the_classes_say():
    assert generate.PAGE.read_text() == generate.page(), "Run: make docs"
    assert generate.stamp().encode() in generate.GALLERY.read_bytes(), "Run: make docs"
