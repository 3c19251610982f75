"""Each recipe against a training loop that is written from the published description."""

import math

import numpy as np
import pytest

import lingsched
from tests.support import CONFIGS


def plan_of(name, *overrides):
    return lingsched.load(CONFIGS / f"{name}.yaml", overrides=overrides).Instantiate()


def train(total, batch_for):
    """How much has been consumed before each update."""
    seen = [0]
    while seen[-1] < total:
        seen.append(seen[-1] + batch_for(seen[-1]))
    return np.array(seen)


def reaching(seen, amount):
    return int(np.argmax(seen >= amount))


def half_cosine(t, begin, end, high, low):
    return low + (high - low) * (1 + math.cos(math.pi * min(1, (t - begin) / (end - begin)))) / 2


def transformer_base():
    return [512**-0.5 * min(n**-0.5, n * 4000**-1.5) for n in range(1, 100_001)]


def bert_base():
    return [1e-4 * min(t / 10_000, (10**6 - t) / 990_000) for t in range(10**6)]


def gpt3_175b():
    seen = train(300 * 10**9, lambda n: 32_000 * min(100, 1 + n * 99 // (12 * 10**9)))
    warm, end = reaching(seen, 375e6), reaching(seen, 260e9)
    return [
        6e-5 * t / warm if t < warm else half_cosine(t, warm, end, 6e-5, 6e-6)
        for t in range(len(seen) - 1)
    ]


def llama2_7b():
    total = len(train(2 * 10**12, lambda _: 2**22)) - 1
    return [
        3e-4 * t / 2000 if t < 2000 else half_cosine(t, 2000, total, 3e-4, 3e-5)
        for t in range(total)
    ]


def deepseek_v3():
    seen = train(14_800 * 10**9, lambda n: 4096 * min(15360, 3072 + n * 768 // (469 * 10**9) * 16))
    begin, end = reaching(seen, 10e12), reaching(seen, 14.3e12)

    def rate(t):
        if seen[t] < 10e12:
            return 2.2e-4 * min(1, t / 2000)
        return half_cosine(t, begin, end, 2.2e-4, 2.2e-5) if seen[t] < 14.633e12 else 7.3e-6

    return [rate(t) for t in range(len(seen) - 1)]


def wsd_cooldown():
    return [1e-3 * min(t / 300, 1 - math.sqrt(max(0, t - 40_000) / 10_000)) for t in range(50_000)]


def t5():
    return [1 / math.sqrt(max(n, 10**4)) for n in range(2**19)]


def resnet50_1hour():
    epochs = train(90 * 1_281_167, lambda _: 8192)[:-1] // 1_281_167
    peak, warm = 0.1 * 8192 / 256, reaching(epochs, 5)
    return [
        0.1 + (peak - 0.1) * t / warm if e < 5 else peak / 10 ** sum(e >= d for d in (30, 60, 80))
        for t, e in enumerate(epochs)
    ]


def resnet50_lars():
    epochs = train(90 * 1_281_167, lambda _: 16384)[:-1] // 1_281_167
    warm, total = reaching(epochs, 5), len(epochs)
    return [25 * min(t / warm, ((total - t) / (total - warm)) ** 2) for t in range(total)]


def bert_lamb():
    rates = []
    for peak, total, share in ((6e-3, 7038, 0.2843), (4e-3, 1563, 0.128)):
        warm = sum(t / total < share for t in range(total))
        rates += [peak * min(t / warm, ((total - t) / (total - warm)) ** 0.5) for t in range(total)]
    return rates


def sgdr():
    rates, restart, period = [], 0, 10 * 50_000
    for seen in train(200 * 50_000, lambda _: 128)[:-1]:
        if seen >= restart + period:
            restart, period = restart + period, period * 2
        rates.append(half_cosine(seen, restart, restart + period, 0.05, 0))
    return rates


def one_cycle():
    return np.interp(range(10_000), [0, 4500, 9000, 10_000], [0.1, 1, 0.1, 1e-3])


def rnmt():
    warm, begin, end = 500 * 32, 500 * 32 + 1, 1_200_000 / 32
    t = np.arange(4_000_000)
    decay = 32 * (0.5 / 32) ** np.clip((t - begin) / (end - begin), 0, 1)
    return 1e-4 * np.minimum(1 + 31 * t / warm, decay)


RECIPES = [
    *(transformer_base, bert_base, gpt3_175b, llama2_7b, deepseek_v3, wsd_cooldown, t5),
    *(resnet50_1hour, resnet50_lars, bert_lamb, sgdr, one_cycle, rnmt),
]


@pytest.mark.parametrize("simulate", RECIPES, ids=lambda f: f.__name__)
def test_a_recipe_gives_the_simulated_rate_at_every_step(simulate):
    plan, expected = plan_of(simulate.__name__), simulate()
    assert plan.total_steps == len(expected)
    actual = plan["learning_rate"](np.arange(len(expected)))
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


def test_one_cycle_moves_momentum_against_the_rate():
    expected = np.interp(range(10_000), [0, 4500, 9000], [0.95, 0.85, 0.95])
    np.testing.assert_allclose(plan_of("one_cycle")["momentum"](np.arange(10_000)), expected)


def test_scheduled_sampling_is_an_inverse_sigmoid():
    plan = plan_of("scheduled_sampling")
    [s], steps = plan.values(), np.arange(plan.total_steps)
    k = s.params.k
    np.testing.assert_allclose(s(steps), k / (k + np.exp(steps / k)), rtol=1e-9)


def test_deepseek_is_short_and_near_a_smooth_ramp():
    lines = (CONFIGS / "deepseek_v3.yaml").read_text().splitlines()
    assert sum(not line.startswith("#") for line in lines) < 25
    plan = plan_of("deepseek_v3", "run.batch_ramp.increment=1")
    assert plan.total_steps == pytest.approx(242_785, abs=2)
    assert plan.run.step_at("10T tokens") == pytest.approx(166_491, abs=2)


def test_doubling_the_batch_halves_the_steps_and_keeps_the_last_value(cli):
    assert plan_of("llama2_7b").total_steps == 476_838
    assert plan_of("llama2_7b", "run.batch_size=2048").total_steps == 238_419
    config = CONFIGS / "llama2_7b.yaml"
    _, out, _ = cli("values", config, "--set", "run.batch_size=2048", "--steps", "100%")
    assert out.split() == ["step,learning_rate", "238419,3e-05"]


@pytest.mark.parametrize("name", ["deepseek_v3", "gpt3_175b", "one_cycle", "sgdr"])
def test_units_survive_saving_and_params_text(name, tmp_path):
    p = lingsched.load(CONFIGS / f"{name}.yaml")
    lingsched.save(p, tmp_path / "saved.yaml")
    (tmp_path / "saved.txt").write_text(p.ToText())
    for file in ("saved.yaml", "saved.txt"):
        assert lingsched.load(tmp_path / file) == p
        assert p.run.length in (tmp_path / file).read_text()
