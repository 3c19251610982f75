"""The shape of the package. import-linter checks the order of its layers."""

import graphlib
import importlib
import pkgutil

import pytest

import lingsched
from lingsched import _moved


def test_no_modules_import_each_other_in_a_circle():
    grimp = pytest.importorskip("grimp")
    # grimp also sees the imports inside functions.
    graph = grimp.build_graph("lingsched", "lingsched_jax", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("lingsched.errors") < order.index("lingsched.plan")


def test_few_modules_lie_loose():
    loose = [module.name for module in pkgutil.iter_modules(lingsched.__path__) if not module.ispkg]
    assert len(["__init__", *loose]) <= 12, loose


@pytest.mark.parametrize(("old", "new"), _moved.MOVED.items())
def test_an_old_path_gives_the_new_module(old, new):
    if ".torch." in new:
        pytest.importorskip("torch")
    assert importlib.import_module(old) is importlib.import_module(new)
    assert importlib.import_module(new).__spec__.name == new


def test_a_path_that_never_existed_is_not_found():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("lingsched.optimizers")
