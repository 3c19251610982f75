"""What the three scripts share: their arguments, and scikit-learn's 8x8 digits."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import lingsched

_IMAGES, _LABELS = load_digits(return_X_y=True)
_ORDER = np.random.default_rng(0).permutation(len(_LABELS))
_ALL = (_IMAGES[_ORDER] / 16).astype("float32"), _LABELS[_ORDER]
TRAIN, DEV = [part[:1536] for part in _ALL], [part[1536:] for part in _ALL]


def start(name: str) -> tuple[lingsched.Plan, Path, int]:
    """The plan, the run's folder, and the epoch to stop after."""
    parser = argparse.ArgumentParser(description="Trains on digits. Run it again to resume.")
    parser.add_argument("--config", default=Path(__file__).parents[1] / "configs" / "digits.yaml")
    parser.add_argument("--out", type=Path, default=Path("runs", name), help="the run's folder")
    parser.add_argument("--stop-after", type=int, metavar="EPOCHS", help="stop early")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    plan = lingsched.load(args.config).Instantiate()
    return plan, args.out, args.stop_after or plan.run.step_at("100%") // epoch_steps(plan)


def epoch_steps(plan: lingsched.Plan) -> int:
    """The updates in an epoch."""
    return plan.run.step_at("1 epoch")


def batches(plan: lingsched.Plan, step: int) -> Iterator[tuple[Any, Any]]:
    """The batches whose gradients make up the update at `step`."""
    size = int(plan.run.batch_size_at(step))
    rows = (step * size + np.arange(size)) % len(TRAIN[0])
    for part in np.split(rows, plan.require_optimizer().accumulate):
        yield TRAIN[0][part], TRAIN[1][part]


def log_rate(folder: Path, step: int, rate: float) -> None:
    """Adds a row to the log that `lingsched audit` reads."""
    with (folder / "rates.csv").open("a") as file:
        file.write(("" if file.tell() else "step,learning_rate\n") + f"{step},{rate!r}\n")
