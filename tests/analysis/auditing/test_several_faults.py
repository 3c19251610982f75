"""On seeded runs with up to three faults, every number in an explanation is the injected one."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from lingsched.analysis import Log, audit
from tests.analysis.auditing.formulas import cosine, plan_of

LENGTH = 6000
STEPS = np.arange(0, LENGTH, 20)
PEAK = 6e-4


@dataclass(frozen=True)
class State:
    """What a run does from `onset` on."""

    onset: int = 0
    factor: float = 1
    speed: float = 1
    lag: int = 0
    stuck_at: float | None = None
    warmup: int = 400
    final: float = 6e-5

    def rates(self, steps):
        if self.stuck_at is not None:
            return np.full(len(steps), self.stuck_at)
        position = np.floor((steps - self.lag) * self.speed)
        return self.factor * cosine(position, PEAK, self.warmup, LENGTH, self.final)


def from_the_start(rng):
    return [
        State(factor=float(rng.choice([0.125, 0.3, 2, 6, 8]))),
        State(speed=float(rng.choice([0.25, 0.5]))),
        State(lag=int(rng.choice([-30, 3, 12]))),
        State(warmup=int(rng.choice([250, 700]))),
    ][rng.integers(4)]


def at_a_resume(state, onset, rng):
    state = replace(state, onset=onset)
    return [
        replace(state, factor=state.factor * float(rng.choice([0.1, 0.5, 3]))),
        replace(state, lag=onset),
        replace(state, lag=state.lag + int(rng.choice([-700, -150, 333]))),
        replace(state, stuck_at=float(rng.choice([0, 1e-5, 1e-3]))),
        replace(state, final=float(rng.choice([0, 2e-4]))),
    ][rng.integers(5)]


def injected(seed):
    """The states that a run goes through. Nothing follows a frozen rate."""
    rng = np.random.default_rng(seed)
    states = [from_the_start(rng) if rng.random() < 0.5 else State()]
    count = 1 + seed % 3 - (states[0] != State())
    for earliest in sorted(rng.choice([900, 2100, 3300], count, replace=False)):
        if states[-1].stuck_at is None:
            state = at_a_resume(states[-1], int(earliest + rng.integers(300)), rng)
            if replace(state, onset=states[-1].onset) != states[-1]:
                states.append(state)
    return states


def log_of(states, digits):
    rates = np.zeros(len(STEPS))
    for state in states:
        rates = np.where(state.onset <= STEPS, state.rates(STEPS), rates)
    return Log(STEPS, np.array([float(f"{rate:.{digits}g}") for rate in rates]))


def is_true(finding, states):
    """Whether the run had the finding's number at the step from which it is reported."""
    [*_, state] = [each for each in states if each.onset <= finding["from_step"]]
    if finding["kind"] == "field":
        settings = [finding["overrides"][-1], *(each[-1] for each in finding["alternatives"])]
        settings += finding["overrides"]
        true = {"warmup": state.warmup, "final": state.final}
        pairs = (
            setting.removeprefix("schedules.learning_rate.").split("=") for setting in settings
        )
        return any(name in true and float(value) == true[name] for name, value in pairs)
    number, wanted = {
        "scale": ("factor", state.factor),
        "pace": ("speed", state.speed),
        "lag": ("lag", state.lag),
        "restart": ("from_step", state.lag),
        "frozen": ("rate", state.stuck_at),
    }[finding["kind"]]
    return wanted is not None and finding[number] == pytest.approx(wanted, rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(36))
def test_each_number_is_that_of_an_injected_fault(seed):
    states = injected(seed)
    plan = plan_of(
        run={"length": LENGTH}, cls="WarmupCosineDecay", peak=PEAK, warmup=400, final=6e-5
    )
    result = audit(plan["learning_rate"], log_of(states, digits=[4, 17][seed % 2]), plan=plan)
    assert result.verdict == "departs"
    assert len(result.findings) == len(states) - (states[0] == State()), (result.findings, states)
    for finding in result.findings:
        assert finding["kind"] != "unexplained", states
        assert is_true(finding, states), (finding, states)
