"""Start-up time of a new process."""

import compileall
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, interleaved

_ROOT = Path(__file__).parents[1]
_CONFIG = _ROOT / "configs" / "llama2_7b.yaml"
_FIRST_VALUE = (
    "from lingsched import schedule; p = schedule.WarmupCosineDecay.Params(); "
    "p.Set(peak=1e-3, warmup=2000, final=1e-4, length=100_000).Instantiate()(5)"
)


def _python(*args: str) -> None:
    subprocess.run([sys.executable, *args], check=True, capture_output=True)


def new_process() -> Iterator[Row]:
    """Times each command from process start to exit."""
    # pip has compiled NumPy. Under PYTHONDONTWRITEBYTECODE, we would be recompiled on every start.
    compileall.compile_dir(_ROOT / "lingsched", quiet=1)
    first_value, show, lint, numpy = interleaved(
        lambda: _python("-c", _FIRST_VALUE),
        lambda: _python("-m", "lingsched", "show", str(_CONFIG)),
        lambda: _python("-m", "lingsched", "check", "--lint-only", str(_CONFIG)),
        lambda: _python("-c", "import numpy"),
    )
    against = "`import numpy`"
    yield Row("Import, build, first value", ours=first_value, against=against, theirs=numpy, bar=2)
    yield Row("`lingsched show`", ours=show, against=against, theirs=numpy, bar=6)
    yield Row("`lingsched check --lint-only`", ours=lint, against=against, theirs=numpy, bar=4)


ALL = [new_process]
