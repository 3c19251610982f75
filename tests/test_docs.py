"""Every example in the README and the docs runs."""

import doctest
import re
import shlex
import subprocess
import sys

import pytest

import lingsched
from docs import generate
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# The tutorial's blocks build on each other, so test_tutorial.py runs them, in their order.
every_page_but_the_tutorial = pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name != "tutorial.md"], ids=lambda page: page.name
)

OPTIONAL_IMPORT = re.compile(
    r"(?:import|from) (tensorflow|jax|optax|flax|keras|torch|lightning|accelerate|matplotlib|scipy)"
)
PACKAGES_FOR_COMMAND = {
    "check": ["tensorflow", "jax"],
    "plot": ["matplotlib"],
    "record": ["torch"],
    "forecast": ["scipy", "matplotlib"],
}
ANY_OUTPUT = "..."
SCRIPT = re.compile(r"# (\w+\.py)\n")  # A block that the reader saves under this name.


def blocks(page, language):
    """The text of each fenced block in this language."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Each command on a page, with the output that the page shows for it."""
    found = []
    for block in blocks(page, "(?:console|sh)"):
        found += re.findall(r"^\$ (.*)\n([^$]*)", block, re.MULTILINE) or [
            (line, ANY_OUTPUT) for line in block.splitlines()
        ]
    return found


def anchors(page):
    """The anchor that GitHub gives to each heading."""
    titles = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w-]", "", title.replace(" ", "-")) for title in titles]


@pytest.fixture(autouse=True)
def scratch_checkout(request, tmp_path, monkeypatch):
    """The examples can read plans, and what they write stays out of the real checkout.

    The README's examples get an empty folder, since its reader may have only the wheel.
    """
    if "README.md" not in request.node.name:
        for folder in ("configs", "examples"):
            (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)


@every_page_but_the_tutorial
def test_python_examples_run(page, cli):
    examples = [block for block in blocks(page, "python") if not SCRIPT.match(block)]
    assert all(example.startswith(">>>") for example in examples)
    for command, _ in commands(page):
        if command.startswith("lingsched init"):
            cli(*shlex.split(command, comments=True)[1:])
    # A page is one session, so an example may use the names of those before it.
    session = "\n".join(examples)
    for package in OPTIONAL_IMPORT.findall(session):
        pytest.importorskip(package, minversion="0.11" if package == "flax" else None)
    test = doctest.DocTestParser().get_doctest(
        session, globs={"__name__": "docs"}, name=page.name, filename=None, lineno=0
    )
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert results.failed == 0


@every_page_but_the_tutorial
def test_configs_load(page, write):
    for example in blocks(page, "yaml"):
        assert len(lingsched.load(write(example)).Instantiate()) >= 1


@every_page_but_the_tutorial
def test_commands_run_and_print_what_is_shown(page, cli, write):
    for log in blocks(page, "csv"):
        write(log, "rates.csv")
    for script in filter(None, map(SCRIPT.match, blocks(page, "python"))):
        write(script.string, script[1])
    for command, shown in commands(page):
        program, *args = shlex.split(command, comments=True)
        if program == "make":
            # `make test` cannot run inside itself, so the target need only exist.
            assert f"\n{args[0]}:" in (ROOT / "Makefile").read_text()
            continue
        for package in PACKAGES_FOR_COMMAND.get(args[0], []):
            pytest.importorskip(package)
        if program == "python":
            done = subprocess.run(
                [sys.executable, *args], capture_output=True, text=True, check=True
            )
            code, out, err = done.returncode, done.stdout, done.stderr
        else:
            assert program == "lingsched"
            code, out, err = cli(*(sys.executable if arg == "python" else arg for arg in args))
        if args[0] == "record":
            out = err  # Its stdout is the command's own.
        # 1 is an answer, such as a finding or a difference. 2 is an error.
        assert code < 2, err
        assert doctest.OutputChecker().check_output(shown, out, doctest.ELLIPSIS), out


@every_page_but_the_tutorial
def test_every_block_is_of_a_kind_that_runs_or_is_no_code(page):
    kinds = re.findall(r"^```(.*)\n(?s:.*?)^```", page.read_text(), re.MULTILINE)
    assert set(kinds) <= {"python", "yaml", "sh", "console", "csv", "text"}


@every_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    local_links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", prose)
    for target, anchor in local_links:
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            assert anchor in anchors(path)


def test_the_reference_is_what_the_classes_say():
    assert generate.PAGE.read_text() == generate.page(), "Run: make generate"
    assert generate.stamp().encode() in generate.GALLERY.read_bytes(), "Run: make generate"
