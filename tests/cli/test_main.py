"""Behaviour that is common to all commands."""

import importlib.metadata
import subprocess
import sys

from tests.cli.plans import TRIANGLE
from tests.support import python


def test_without_frameworks_commands_run_and_say_what_is_missing(write):
    code = """
import sys
sys.modules.update(tensorflow=None, jax=None, torch=None)  # Importing one of them now fails.
sys.stderr = sys.stdout
from lingsched.cli import main
path = sys.argv[1]
print([main(args) for args in (["show", path], ["check", path], ["values", path, "--backend=tf"])])
"""
    out = python(code, write(TRIANGLE))
    assert out.endswith("[0, 0, 2]\n")
    assert "could not compare tf" in out
    assert "could not compare jax" in out
    assert "could not compare torch" in out
    assert "'.[tf]'" in out


def test_with_no_command_it_lists_them(cli):
    code, out, err = cli()
    assert code == 2
    assert out == ""
    assert "audit" in err


def test_the_version_is_the_installed_one():
    printed = subprocess.check_output([sys.executable, "-m", "lingsched", "--version"], text=True)
    assert printed == f"lingsched {importlib.metadata.version('lingsched')}\n"
