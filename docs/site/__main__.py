"""Builds the site into `build/site`. Any warning, such as of a broken link, is a failure."""

import shutil
import sys
from pathlib import Path

from sphinx.cmd.build import build_main
from sphinx.ext.autodoc.mock import mock

from docs.site import pages

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SOURCE = ROOT / "build" / "site-source"
SITE = ROOT / "build" / "site"

# These are mocked even where they are installed, so the site is the same everywhere.
MOCKED = [
    "accelerate", "flax", "jax", "keras", "lightning", "lingvo", "matplotlib", "optax", "scipy",
    "tensorflow", "torch", "transformers",
]  # fmt: skip


def main() -> int:
    """Gathers the sources, runs Sphinx on them, and returns its exit code."""
    # Sphinx does not warn again about a page that it has cached, so each build starts afresh.
    for folder in (SOURCE, SITE):
        shutil.rmtree(folder, ignore_errors=True)
    pages.gather(ROOT, SOURCE)
    pages.write_api_index(SOURCE)
    return build(str(SOURCE), str(SITE))


def build(source: str, site: str) -> int:
    """Runs Sphinx on the folder `source`, to write the folder `site`. Returns its exit code."""
    options = ["--quiet", "--fail-on-warning", "--conf-dir", str(HERE)]
    exit_code: int = build_main([*options, "--doctree-dir", f"{source}/.cache", source, site])
    return exit_code


if __name__ == "__main__":
    with mock(MOCKED):
        sys.exit(main())
