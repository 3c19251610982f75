"""What the scripts share: their arguments, and scikit-learn's images of digits."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import lingsched

# The network's layers, from an image of 8 by 8 to one score for each digit.
PIXELS = 64
HIDDEN = 32
CLASSES = 10

_CONFIG = Path(__file__).parents[1] / "configs" / "digits.yaml"
_BRIGHTEST_PIXEL = 16
_TRAINING_IMAGES = 24 * 64  # One epoch of the config: 24 steps, with a batch of 64.


class Batch(NamedTuple):
    """A row of pixels from 0 to 1 for each image, and the digit that each shows."""

    images: NDArray[np.float32]
    labels: NDArray[np.int64]


def _load_and_split() -> tuple[Batch, Batch]:
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / _BRIGHTEST_PIXEL).astype("float32")
    shuffled = np.random.default_rng(0).permutation(len(labels))
    train = shuffled[:_TRAINING_IMAGES]
    dev = shuffled[_TRAINING_IMAGES:]
    return Batch(images[train], labels[train]), Batch(images[dev], labels[dev])


TRAIN, DEV = _load_and_split()


def start(name: str) -> tuple[lingsched.Plan, Path, int]:
    """Reads the command line. Gives the plan, the run's folder, and the epoch to stop after."""
    parser = argparse.ArgumentParser(description="Trains on digits. Run it again to resume.")
    parser.add_argument("--config", default=_CONFIG)
    parser.add_argument("--out", type=Path, default=Path("runs", name), help="the run's folder")
    parser.add_argument("--stop-after", type=int, metavar="EPOCHS", help="stop early")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    plan = lingsched.load(args.config).Instantiate()
    if args.stop_after:
        return plan, args.out, args.stop_after
    return plan, args.out, plan.run.step_at("100%") // epoch_steps(plan)


def epoch_steps(plan: lingsched.Plan) -> int:
    """The updates in an epoch."""
    return plan.run.step_at("1 epoch")


def batches(plan: lingsched.Plan, step: int) -> Iterator[Batch]:
    """The batches whose gradients make up the update at `step`."""
    # The plan's batch size counts the examples in an update, however many batches that takes.
    size = int(plan.run.batch_size_at(step))
    rows = (step * size + np.arange(size)) % _TRAINING_IMAGES
    for part in np.split(rows, plan.require_optimizer().accumulate):
        yield Batch(TRAIN.images[part], TRAIN.labels[part])


def log_rate(folder: Path, step: int, rate: float) -> None:
    """Adds a row to the log that `lingsched audit` reads."""
    with (folder / "rates.csv").open("a") as file:
        is_empty = file.tell() == 0
        if is_empty:
            file.write("step,learning_rate\n")
        file.write(f"{step},{rate!r}\n")
