"""Leaves out the docstring examples of a module whose framework is not installed."""

import importlib

from lingsched.errors import MissingExtraError

PACKAGES = ("lingsched", "lingsched_jax")


def pytest_ignore_collect(collection_path, config):
    """Tries the import first. If pytest's own fails, it leaves half a module in `sys.modules`."""
    if collection_path.suffix != ".py" or collection_path.stem == "__main__":
        return None
    parts = collection_path.relative_to(config.rootpath).with_suffix("").parts
    if parts[0] not in PACKAGES:
        return None
    try:
        importlib.import_module(".".join(parts).removesuffix(".__init__"))
    except MissingExtraError:
        return True
    except ModuleNotFoundError as error:
        if error.name.startswith(PACKAGES):
            raise
        return True
    return None
