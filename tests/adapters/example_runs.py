"""Runs a script of examples/ in this process, which saves importing its framework again."""

import runpy
import sys
from unittest import mock

import numpy as np
import pytest

# No loss beats another by 100, so the second epoch's evaluation halves the rate.
CONFIG = """
version: 1
run: {length: 3 epochs, steps_per_epoch: 24, batch_size: 64}
schedules:
  learning_rate:
    cls: Product
    schedules:
      - {cls: Phases, phases: [{start: 0.2, to: 0.1, length: 3 epochs}]}
      - {cls: DevBased, window: 1, tolerance: 100}
optimizer: {name: sgd, weight_decay: 0.01}
"""
RATES = np.linspace(0.2, 0.1, 72, endpoint=False) * np.repeat([1, 1, 0.5], 24)


def assert_it_follows_its_plan_through_a_resume(name, weights, folder, capsys):
    """`weights` takes the script's variables, and gives its first layer's as (pixels, units)."""
    pytest.importorskip("sklearn")
    config = folder / "plan.yaml"
    config.write_text(CONFIG)

    def train(*flags):
        arguments = ["--config", str(config), "--out", str(folder / "run"), *flags]
        with mock.patch.object(sys, "argv", [name, *arguments]):
            return runpy.run_module(f"examples.train_{name}")

    after_one_epoch = weights(train("--stop-after", "1"))
    capsys.readouterr()
    script = train()
    assert capsys.readouterr().out.startswith("epoch 2/3")
    assert script["dev_loss"] < np.log(10)  # That of a guess.
    # The first pixel is blank in every image, so only the decay moves its weights.
    shrinking = np.prod(1 - 0.01 * RATES[24:])
    np.testing.assert_allclose(weights(script)[0] / after_one_epoch[0], shrinking, rtol=1e-5)
