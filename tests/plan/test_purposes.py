"""A schedule's purpose comes from the optimizer, `roles`, its class, and only then its name."""

import pytest

import lingsched
from lingsched.errors import ConfigError
from lingsched.plan.purposes import infer_purposes
from lingsched.schedule.purpose import Purpose
from tests.cases import constant, spec

FLAT = constant(0.5)
SIGMOID = spec("InverseSigmoid", k=10)


def purposes(schedules, **sections):
    return infer_purposes(lingsched.from_dict({"schedules": schedules, **sections}).Instantiate())


def test_the_optimizer_takes_precedence_over_a_class_or_a_name():
    groups = [{"match": "head", "learning_rate": "head"}]
    section = {"name": "adamw", "weight_decay": "lr_like", "groups": groups}
    schedules = {"learning_rate": FLAT, "lr_like": FLAT, "head": SIGMOID, "beta1": FLAT, "t": FLAT}
    assert purposes(schedules, optimizer=section) == {
        "learning_rate": Purpose.RATE,
        "lr_like": Purpose.DECAY,
        "head": Purpose.RATE,
        "beta1": Purpose.MOMENTUM,
        "t": None,
    }


def test_a_role_takes_precedence_over_a_class_or_a_name():
    roles = {"lr_mix": "other", "eta": "rate"}
    assert purposes({"lr_mix": FLAT, "eta": SIGMOID, "t": FLAT}, roles=roles) == {
        "lr_mix": Purpose.OTHER,
        "eta": Purpose.RATE,
        "t": None,
    }


def test_a_class_keeps_its_purpose_in_a_branch_but_not_when_scaled():
    schedules = {
        "ema": spec("EmaDecay"),
        "branched": spec("Branch", schedule=SIGMOID, at=5, phases=[{"to": 0, "length": 5}]),
        "scaled": spec("Scaled", schedule=SIGMOID, factor=1e-3),
    }
    assert purposes(schedules) == {
        "ema": Purpose.MOMENTUM,
        "branched": Purpose.PROBABILITY,
        "scaled": Purpose.RATE,
    }


def test_names_are_the_last_resort():
    assert purposes({"disc_lr": FLAT, "color": FLAT}) == {"disc_lr": Purpose.RATE, "color": None}
    assert purposes({"a": FLAT, "momentum": FLAT}) == {
        "a": Purpose.RATE,
        "momentum": Purpose.MOMENTUM,
    }


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"kep": "rate"}, "roles.kep.* is not a schedule: did you mean keep"),
        ({"keep": "chance"}, "roles.keep.*probability"),
        ({"learning_rate": "decay"}, "the optimizer follows it as learning_rate"),
    ],
)
def test_a_wrong_role_is_refused(roles, message):
    with pytest.raises(ConfigError, match=message):
        purposes({"learning_rate": FLAT, "keep": FLAT}, optimizer={"name": "sgd"}, roles=roles)


def test_roles_are_saved(tmp_path):
    p = lingsched.from_dict({"schedules": {"keep": FLAT}}, ["roles.keep=probability"])
    lingsched.save(p, tmp_path / "plan.yaml")
    assert lingsched.load(tmp_path / "plan.yaml").roles == {"keep": "probability"}
