"""`lingsched init`."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import CONFIGS, ROOT


@pytest.mark.parametrize("recipe", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_recipe_is_written_with_its_comments(cli, tmp_path, recipe):
    assert cli("init", recipe.stem, "-o", tmp_path / "plan.yaml")[0] == 0
    assert (tmp_path / "plan.yaml").read_bytes() == recipe.read_bytes()


def test_the_starter_is_printed_by_default_and_has_no_lint_findings(cli, write):
    code, out, _ = cli("init")
    assert (code, out) == (0, (CONFIGS / "starter.yaml").read_text())
    assert cli("check", write(out), "--lint-only", "--strict")[0] == 0


@pytest.mark.parametrize("spelling", ["Llama2-7B", "configs/llama2_7b.yaml"])
def test_a_recipe_may_be_named_as_the_docs_name_it(cli, spelling):
    assert cli("init", spelling)[1] == (CONFIGS / "llama2_7b.yaml").read_text()


def test_a_misspelled_recipe_gets_a_suggestion(cli):
    code, _, err = cli("init", "lama2_7b")
    assert (code, "llama2_7b" in err) == (2, True)


def test_an_existing_file_is_kept(cli, write):
    path = write("my work")
    code, _, err = cli("init", "-o", path)
    assert (code, "exists already" in err, path.read_text()) == (2, True, "my work")


@pytest.mark.parametrize("name", ["plan.json", "plan.toml", "plan.yaml.gz"])
def test_yaml_is_not_written_under_the_name_of_another_format(cli, tmp_path, name):
    assert cli("init", "-o", tmp_path / name)[0] == 2
    assert not (tmp_path / name).exists()


@pytest.mark.slow
def test_the_wheel_ships_the_recipes(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("lingsched", "lingsched_jax", "configs"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.pyc"))
    for file in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site)

    # `-m` puts the working directory first on the path, and no `configs` is beside that package.
    init = [sys.executable, "-m", "lingsched", "init", "t5"]
    done = subprocess.run(init, cwd=site, check=True, capture_output=True)
    assert done.stdout == (CONFIGS / "t5.yaml").read_bytes()
