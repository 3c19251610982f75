"""Runs the benchmarks and prints their ratios. It exits 1 if a row misses its bar."""

import argparse
import os
import platform
import sys

from tabulate import tabulate

from benchmarks import calls, compiled, inputs, refusals, start_up

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("only", nargs="*", help="the names of benchmark functions (default: all)")
parser.add_argument("--lingvo", metavar="PYTHON", help="an interpreter that has Lingvo")
args = parser.parse_args()
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

benchmarks = [*start_up.ALL, *calls.ALL, *compiled.ALL, *inputs.ALL, *refusals.ALL]
rows = list(calls.lingvo(args.lingvo)) if args.lingvo else []
for benchmark in benchmarks:
    if not args.only or benchmark.__name__ in args.only:
        print(f"{benchmark.__name__} ...", file=sys.stderr)
        rows += benchmark()

print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
headers = ["Work", "Ours", "Against", "Theirs", "Ratio", "Bar", ""]
print(tabulate([row.cells() for row in rows], headers, tablefmt="github", disable_numparse=True))
sys.exit(any(row.ratio > row.bar for row in rows))
