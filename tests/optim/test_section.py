"""A plan's `optimizer` section."""

import re

import pytest

import lingsched

PLAN = "schedules:\n  learning_rate: {cls: Constant}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("optimizer: {name: adam, momentum: 0.9}", ":3: optimizer.momentum is not used by adam"),
        ("optimizer: {name: sgd, trust_coefficient: 1}", "is not used by sgd"),
        ("optimizer: {name: adagrad}", "optimizer.name must be one of"),
        ("optimizer: {momentum: 0.9}", "optimizer.name must be set"),
        ("optimizer: {name: sgd, nesterov: true}", "optimizer.nesterov needs momentum"),
        ("optimizer: {name: lamb, exclude: ['(']}", "optimizer.exclude[0] must be a regular"),
        ("  beta1: {cls: Constant}\noptimizer: {name: sgd}", "schedules.beta1 is not used by sgd"),
        (
            "  momentum: {cls: Constant}\noptimizer: {name: sgd, momentum: 0.5}",
            "optimizer.momentum is also given by schedules.momentum",
        ),
        ("", "optimizer must be set"),
    ],
)
def test_invalid_settings_are_rejected(write, text, message):
    with pytest.raises(lingsched.ConfigError, match=re.escape(message)):
        lingsched.load(write(PLAN + text)).Instantiate().require_optimizer()


def test_the_section_can_be_added_by_overrides_and_is_saved(write):
    p = lingsched.load(write(PLAN), ["optimizer.name=AdamW", "optimizer.beta2=0.95"])
    path = write("")
    lingsched.save(p, path)
    assert path.read_text().endswith("optimizer:\n  name: adamw\n  beta2: 0.95\n")
    assert lingsched.load(write(p.ToText())) == p
