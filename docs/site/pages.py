"""Gathers the pages for Sphinx, laid out as in the repository so that their links hold."""

import os
import re
import shutil
from pathlib import Path

from docs.public import PUBLIC_MODULES

# Sphinx warns of a page in `docs/` that is not here, and of one here that does not exist.
NAVIGATION = {
    "Start": ["tutorial", "../CHANGELOG"],
    "Write a plan": ["composing", "configs", "units", "optimizers", "dev-metric", "formulas"],
    "Bring what you have": ["porting", "lingvo"],
    "Train with it": ["training", "trainers", "pretraining", "testing"],
    "Before and after a run": ["command-line", "branching", "record", "logs", "forecast"],
    "Look up": ["schedules", "../api/index", "performance", "architecture"],
}

_LINK_TARGET = re.compile(r"\]\(([\w./-]+)[#)]")
# GitHub's way to keep Markdown from reading the `\_` in a formula. Sphinx needs none.
_GUARDED_FORMULA = re.compile(r"\$`([^`]+)`\$")
_LANGUAGES = {".py": "python", ".toml": "toml", ".yaml": "yaml", ".csv": "text", ".log": "text"}


def gather(root: Path, source: Path) -> None:
    """Fills `source` with the Markdown pages, their pictures, and the files that they link to.

    Args:
        root: The repository.
        source: The folder that Sphinx will read.
    """
    readme = root / "README.md"
    for page in [*root.glob("*.md"), *root.glob("docs/*.md")]:
        text = _GUARDED_FORMULA.sub(r"$\1$", page.read_text(encoding="utf-8"))
        if page == readme:
            _write(source / "index.md", text + _navigation())
        else:
            text = text.replace("](../README.md", "](../index.md")
            _write(source / page.relative_to(root), text)
        for target in _LINK_TARGET.findall(text):
            path = Path(os.path.normpath(page.parent / target))
            # Sphinx reports a link that leads nowhere, with its line.
            if path.exists() and path.suffix != ".md":
                _gather_linked(path, path.relative_to(root), source)


def write_api_index(source: Path) -> None:
    """Writes the list of public modules, from which autosummary generates a page for each."""
    lines = ["API reference", "=============", "", ".. autosummary::", "   :toctree:", ""]
    lines += [f"   {name}" for name in sorted(PUBLIC_MODULES)]
    _write(source / "api" / "index.rst", "\n".join(lines) + "\n")


def _navigation() -> str:
    lines = [""]
    for caption, names in NAVIGATION.items():
        entries = [os.path.normpath(f"docs/{name}") for name in names]
        lines += ["```{toctree}", ":hidden:", f":caption: {caption}", *entries, "```"]
    return "\n".join(lines) + "\n"


def _gather_linked(path: Path, name: Path, source: Path) -> None:
    """Copies a picture. Any other file, or a folder, becomes a page that shows its text."""
    if path.suffix in (".png", ".svg"):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, source / name)
        return
    blocks = ["---\norphan: true\nnosearch: true\n---", f"# `{name}`"]
    if path.is_dir():
        for file in sorted(path.rglob("[!_.]*")):
            if file.suffix in _LANGUAGES:
                blocks += [f"## `{file.relative_to(path)}`", _listing(file)]
    else:
        blocks.append(_listing(path))
    # Sphinx takes a link to `examples/digits.py` to mean the page `examples/digits.py.md`.
    _write(source / f"{name}.md", "\n\n".join(blocks))


def _listing(file: Path) -> str:
    language = _LANGUAGES.get(file.suffix, "text")
    return f"````{language}\n{file.read_text(encoding='utf-8')}\n````"


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
