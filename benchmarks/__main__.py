"""Runs the benchmarks and prints their ratios. It exits 1 if a row misses its bar."""

import argparse
import gc
import os
import platform
import sys
from pathlib import Path

from tabulate import tabulate

from benchmarks import (
    audits,
    calls,
    compiled,
    forecasting,
    inferring,
    inputs,
    recording,
    refusals,
    start_up,
    torch_optimizers,
    updates,
)
from benchmarks.timing import HEADERS, Row

BENCHMARKS = [
    *start_up.ALL,
    *calls.ALL,
    *compiled.ALL,
    *torch_optimizers.ALL,
    *updates.ALL,
    *inputs.ALL,
    *audits.ALL,
    *recording.ALL,
    *inferring.ALL,
    *refusals.ALL,
]


def main() -> int:
    """Runs what the command line asks for, and gives the exit code."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help="the names of benchmark functions (default: all)")
    parser.add_argument("--lingvo", metavar="PYTHON", help="an interpreter that has Lingvo")
    parser.add_argument(
        "--loss-curves", metavar="FOLDER", type=Path, help="published runs, to test forecasts on"
    )
    args = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Silences TensorFlow's start-up log.

    rows: list[Row] = []
    if args.lingvo:
        rows.extend(calls.lingvo(args.lingvo))
    if args.loss_curves:
        rows.extend(forecasting.on_published_runs(args.loss_curves))
    for benchmark in BENCHMARKS:
        if not args.only or benchmark.__name__ in args.only:
            print(f"{benchmark.__name__} ...", file=sys.stderr)
            # Otherwise each collection inside a timing would scan the frameworks imported earlier.
            gc.collect()
            gc.freeze()
            rows.extend(benchmark())

    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    cells = [row.cells() for row in rows]
    print(tabulate(cells, HEADERS, tablefmt="github", disable_numparse=True))
    return 0 if all(row.holds for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
