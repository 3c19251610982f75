"""What a new user does with the starter plan, in every framework."""

import warnings

import numpy as np
import pytest

import lingsched
from lingsched import ConfigError
from tests.adapters import drivers
from tests.support import CONFIGS

every_framework = pytest.mark.parametrize("framework", drivers.DRIVERS)


def starter(*overrides):
    return lingsched.load(CONFIGS / "starter.yaml", ["run.length=5", *overrides])


@every_framework
def test_scalars_and_biases_and_norms_of_any_shape_are_not_decayed(framework):
    weights = {name: np.ones([2, 2]) for name in ("kernel", "bias", "scale")}
    weights |= {"gain": [1.0], "temperature": 1.0}
    driver = drivers.DRIVERS[framework](starter().Instantiate(), weights)
    for _ in range(3):
        driver.step({name: np.zeros_like(weight) for name, weight in weights.items()})
    assert [name for name, weight in driver.weights().items() if weight.max() < 1] == ["kernel"]


@every_framework
def test_params_that_are_not_instantiated_are_named(framework):
    with pytest.raises(ConfigError, match=r"Call its \.Instantiate\(\)"):
        drivers.DRIVERS[framework](starter(), {"w": [1.0]})


@pytest.mark.parametrize("framework", ["keras", "pytorch"])
@pytest.mark.parametrize("final", [0, 1e-5])
def test_training_after_the_end_warns_if_it_changes_nothing(framework, final):
    plan = starter(f"schedules.learning_rate.final={final}").Instantiate()
    driver = drivers.DRIVERS[framework](plan, {"w": [1.0]})
    warned_at = []
    for step in range(6):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            driver.step({"w": [1.0]})
            if framework == "keras":
                driver.observe(1.0)  # This ends an epoch.
        warned_at += [step for each in caught if "ended after 5 updates" in str(each.message)]
    assert warned_at == ([] if final else [5])


def test_a_length_that_comes_from_a_trainer_is_named():
    from lingsched.adapters import trainer_facts

    def complete(length):
        facts = trainer_facts.TrainerFacts(length, None, None, 1, {"length": "max_steps"})
        return trainer_facts.complete(starter("run.length=null"), facts)

    with pytest.raises(ConfigError, match="comes from the trainer's max_steps"):
        complete(1)
    with pytest.raises(ConfigError, match="max_steps does not fix the number of updates"):
        complete(None)
