"""Each recipe against a training loop that is written from the published description."""

import math

import numpy as np
import pytest

import lingsched
from tests.support import CONFIGS

MILLION = 10**6
BILLION = 10**9
IMAGENET_EXAMPLES = 1_281_167
CIFAR_EXAMPLES = 50_000


def plan_of(name, *overrides):
    return lingsched.load(CONFIGS / f"{name}.yaml", overrides=overrides).Instantiate()


def train(total, batch_for):
    """How much has been consumed before each update, in a run that ends once that is `total`.

    `batch_for` gives the size of the next batch from the amount so far.
    """
    seen_before = []
    seen = 0
    while seen < total:
        seen_before.append(seen)
        seen += batch_for(seen)
    return np.array(seen_before)


def reaching(seen, amount):
    """The first step before which `amount` has been consumed."""
    return int(np.argmax(seen >= amount))


def half_cosine(t, begin, end, high, low):
    return low + (high - low) * (1 + math.cos(math.pi * min(1, (t - begin) / (end - begin)))) / 2


def warmup_and_cosine(total, warmup, end, peak, final):
    rates = [peak * t / warmup for t in range(warmup)]
    rates += [half_cosine(t, warmup, end, high=peak, low=final) for t in range(warmup, total)]
    return rates


# Each function below gives the rate of every update. Its numbers are those of the config that has
# its name, which cites their source.


def transformer_base():
    return [512**-0.5 * min(n**-0.5, n * 4000**-1.5) for n in range(1, 100_001)]


def bert_base():
    return [1e-4 * min(t / 10_000, (MILLION - t) / 990_000) for t in range(MILLION)]


def gpt3_175b():
    def batch_tokens(seen):
        """From 32k to 3.2M, in 99 equal increments over the first 12B."""
        increments = min(99, seen * 99 // (12 * BILLION))
        return 32_000 * (1 + increments)

    seen = train(300 * BILLION, batch_tokens)
    warmup = reaching(seen, 375e6)
    end = reaching(seen, 260e9)
    return warmup_and_cosine(len(seen), warmup, end, peak=6e-5, final=6e-6)


def llama2_7b():
    total = len(train(2000 * BILLION, lambda _: 1024 * 4096))
    return warmup_and_cosine(total, warmup=2000, end=total, peak=3e-4, final=3e-5)


def deepseek_v3():
    def batch_tokens(seen):
        """From 3,072 examples to 15,360, in 768 increments of 16 over the first 469B tokens."""
        increments = min(768, seen * 768 // (469 * BILLION))
        return 4096 * (3072 + 16 * increments)

    seen = train(14_800 * BILLION, batch_tokens)
    begin = reaching(seen, 10e12)
    end = reaching(seen, 14.3e12)

    def rate(t):
        if seen[t] < 10e12:
            return 2.2e-4 * min(1, t / 2000)
        if seen[t] < 14.633e12:
            return half_cosine(t, begin, end, high=2.2e-4, low=2.2e-5)
        return 7.3e-6

    return [rate(t) for t in range(len(seen))]


def wsd_cooldown():
    return [1e-3 * min(t / 300, 1 - math.sqrt(max(0, t - 40_000) / 10_000)) for t in range(50_000)]


def starter():
    return [3e-4 * min(t / 200, 1, (10_000 - t) / 4000) for t in range(10_000)]


def t5():
    return [1 / math.sqrt(max(n, 10**4)) for n in range(2**19)]


def resnet50_1hour():
    epochs = train(90 * IMAGENET_EXAMPLES, lambda _: 8192) // IMAGENET_EXAMPLES
    peak = 0.1 * 8192 / 256
    warmup = reaching(epochs, 5)
    rates = [0.1 + (peak - 0.1) * t / warmup for t in range(warmup)]
    for epoch in epochs[warmup:]:
        drops = [milestone for milestone in (30, 60, 80) if epoch >= milestone]
        rates.append(peak / 10 ** len(drops))
    return rates


def resnet50_lars():
    epochs = train(90 * IMAGENET_EXAMPLES, lambda _: 16384) // IMAGENET_EXAMPLES
    warmup = reaching(epochs, 5)
    total = len(epochs)
    return [25 * min(t / warmup, ((total - t) / (total - warmup)) ** 2) for t in range(total)]


def bert_lamb():
    def stage(peak, total, warmup_share):
        warmup = math.ceil(warmup_share * total)
        return [
            peak * min(t / warmup, ((total - t) / (total - warmup)) ** 0.5) for t in range(total)
        ]

    first = stage(peak=6e-3, total=7038, warmup_share=0.2843)
    second = stage(peak=4e-3, total=1563, warmup_share=0.128)
    return first + second


def sgdr():
    rates = []
    restart = 0
    period = 10 * CIFAR_EXAMPLES
    for seen in train(200 * CIFAR_EXAMPLES, lambda _: 128):
        if seen >= restart + period:
            restart += period
            period *= 2
        rates.append(half_cosine(seen, restart, restart + period, high=0.05, low=0))
    return rates


def one_cycle():
    return np.interp(range(10_000), [0, 4500, 9000, 10_000], [0.1, 1, 0.1, 1e-3])


def rnmt():
    splits = 32
    warmup = 500 * splits
    # The decay would begin at 400,000 / 32, but it waits for the step after the warm-up.
    begin = warmup + 1
    end = 1_200_000 / splits
    t = np.arange(4_000_000)
    decay = splits * (0.5 / splits) ** np.clip((t - begin) / (end - begin), 0, 1)
    return 1e-4 * np.minimum(1 + (splits - 1) * t / warmup, decay)


def nanogpt_muon():
    return [0.002 * min(1, (4578 - t) / 1308) for t in range(4578)]


def mae_finetune():
    batches = IMAGENET_EXAMPLES // 1024
    peak = 5e-4 * 1024 / 256
    total = 100 * batches
    return warmup_and_cosine(total, warmup=5 * batches, end=total, peak=peak, final=1e-6)


RECIPES = [
    transformer_base,
    bert_base,
    gpt3_175b,
    llama2_7b,
    deepseek_v3,
    wsd_cooldown,
    t5,
    resnet50_1hour,
    resnet50_lars,
    bert_lamb,
    sgdr,
    one_cycle,
    rnmt,
    nanogpt_muon,
    mae_finetune,
    starter,
]


@pytest.mark.parametrize("simulate", RECIPES, ids=lambda f: f.__name__)
def test_a_recipe_gives_the_simulated_rate_at_every_step(simulate):
    plan = plan_of(simulate.__name__)
    expected = simulate()
    assert plan.total_steps == len(expected)
    actual = plan["learning_rate"](np.arange(len(expected)))
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


def test_nanogpt_gives_its_blocks_to_muon_and_the_rest_to_adam():
    layers = ["attn.c_q", "attn.c_k", "attn.c_v", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"]
    adam = {"beta1": 0.9, "beta2": 0.95, "epsilon": 1e-8, "weight_decay": 0}
    muon = {"momentum": 0.95, "nesterov": True, "weight_decay": 0}
    expected = {
        "transformer.wte.weight": ("adamw", 0.3, adam),
        "lm_head.weight": ("adamw", 0.002, adam),
    }
    for block in range(12):
        for layer in layers:
            expected[f"transformer.h.{block}.{layer}.weight"] = ("muon", 0.02, muon)

    steps = np.arange(4578)
    for weight in plan_of("nanogpt_muon").optimizer.assign(expected):
        name, peak, settings = expected[weight.path]
        assert weight.settings.name == name
        assert {key: weight.settings.values[key] for key in settings} == settings
        rates = peak * np.minimum(1, (4578 - steps) / 1308)
        np.testing.assert_allclose(weight.rate(steps), rates, rtol=1e-8)


def vit_base_weights():
    """By path, each weight's depth, from 0 for the embeddings to 13, and whether it is decayed."""
    weights = {"cls_token": (0, False), "pos_embed": (0, False)}

    def add(layer, depth, is_matrix):
        weights[f"{layer}.weight"] = (depth, is_matrix)
        weights[f"{layer}.bias"] = (depth, False)

    add("patch_embed.proj", 0, is_matrix=True)
    for block in range(12):
        for layer in ("norm1", "norm2"):
            add(f"blocks.{block}.{layer}", block + 1, is_matrix=False)
        for layer in ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2"):
            add(f"blocks.{block}.{layer}", block + 1, is_matrix=True)
    add("fc_norm", 13, is_matrix=False)
    add("head", 13, is_matrix=True)
    return weights


def test_mae_scales_each_layer_by_its_depth_and_decays_only_matrices():
    expected = vit_base_weights()
    end_of_warmup = 5 * 1251
    for weight in plan_of("mae_finetune").optimizer.assign(expected):
        depth, is_decayed = expected[weight.path]
        assert weight.rate(end_of_warmup) == pytest.approx(2e-3 * 0.65 ** (13 - depth), rel=1e-8)
        assert weight.excluded is not is_decayed
        assert weight.settings.values["weight_decay"] == 0.05


def test_one_cycle_moves_momentum_against_the_rate():
    expected = np.interp(range(10_000), [0, 4500, 9000], [0.95, 0.85, 0.95])
    np.testing.assert_allclose(plan_of("one_cycle")["momentum"](np.arange(10_000)), expected)


def test_scheduled_sampling_is_an_inverse_sigmoid():
    plan = plan_of("scheduled_sampling")
    [s] = plan.values()
    steps = np.arange(plan.total_steps)
    k = s.params.k
    np.testing.assert_allclose(s(steps), k / (k + np.exp(steps / k)), rtol=1e-9)


def test_deepseek_is_short_and_near_a_smooth_ramp():
    lines = (CONFIGS / "deepseek_v3.yaml").read_text().splitlines()
    assert len([line for line in lines if not line.startswith("#")]) < 25
    # A smooth ramp takes 469B / (4096 * 12288) * ln(15360 / 3072) steps, about 15,000. The
    # tokens after it go in batches of 4096 * 15360.
    plan = plan_of("deepseek_v3", "run.batch_ramp.increment=1")
    assert plan.total_steps == pytest.approx(242_785, abs=2)
    assert plan.run.step_at("10T tokens") == pytest.approx(166_491, abs=2)


def test_doubling_the_batch_halves_the_steps_and_keeps_the_last_value(cli):
    assert plan_of("llama2_7b").total_steps == 476_838  # 2T / (1024 * 4096), rounded up.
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
