"""The oldest releases of the trainers that the adapters work with."""

import re
import sys

from lingsched.errors import ConfigError

OLDEST = {
    "accelerate": "1.6",
    "deepspeed": "0.19.8",  # With 0.19.0 and 0.19.2, the tests get wrong weights from ZeRO-3.
    "lightning": "2.5",
    "pytorch_lightning": "2.5",
    "transformers": "4.57",
}
"""By the name of the module. The extras in `pyproject.toml` declare the same."""


def require(module_name: str) -> None:
    """Raises if the program has imported a release of this module that is too old."""
    installed = getattr(sys.modules.get(module_name), "__version__", None)
    oldest = OLDEST[module_name]
    if installed is not None and _release(installed) < _release(oldest):
        raise ConfigError(
            f"lingsched needs {module_name} {oldest} or later, and {installed} is installed. "
            f"Run: pip install --upgrade '{module_name}>={oldest}'"
        )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
