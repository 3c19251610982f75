"""Each way in which PyTorch applies LARS and LAMB gives the weights of a plain NumPy loop."""

import dataclasses
from collections import defaultdict

import numpy as np
import pytest

from lingsched.optim.rules import Lamb, Lars

torch = pytest.importorskip("torch")
dispatch = pytest.importorskip("torch.utils._python_dispatch")
adapter = pytest.importorskip("lingsched.adapters.torch")
kernels = pytest.importorskip("lingsched.adapters.torch.kernels")

LARS = Lars(beta=0.9, weight_decay=0.1, trust_coefficient=0.5, eps=0.01, nesterov=False)
LAMB = Lamb(beta1=0.9, beta2=0.99, epsilon=0.01, weight_decay=0.1)
RULES = {
    "lars": LARS,
    "nesterov": dataclasses.replace(LARS, nesterov=True),
    "lamb": LAMB,
    "limits": dataclasses.replace(
        LAMB, lower_bound=1.5, upper_bound=2.5, rescale_grad=2.0, clip_gradient=1.0
    ),
    "uncorrected": dataclasses.replace(LAMB, bias_correction=False, upper_bound=2.5),
    "forgetful": dataclasses.replace(LAMB, beta1=0.0, beta2=0.0),
}
each_rule = pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
lars_and_lamb = pytest.mark.parametrize("rule", [LARS, LAMB], ids=["lars", "lamb"])


class Reference:
    """One weight, updated by the formulas of the manual in double precision."""

    def __init__(self, rule, weight, excluded=False):
        self.rule = rule
        self.weight = as_numpy(weight)
        self.excluded = excluded
        self.updates = self.momentum = self.mean = self.variance = 0

    def update(self, gradient, rate):
        self.updates += 1
        step = self.lars if isinstance(self.rule, Lars) else self.lamb
        self.weight = self.weight - step(self.rule, as_numpy(gradient), rate)

    def lars(self, rule, gradient, rate):
        if not self.excluded:
            w, g = np.linalg.norm(self.weight), np.linalg.norm(gradient)
            if w and g:
                rate *= rule.trust_coefficient * w / (g + rule.weight_decay * w + rule.eps)
            gradient = gradient + rule.weight_decay * self.weight
        self.momentum = rule.beta * self.momentum + rate * gradient
        return rate * gradient + rule.beta * self.momentum if rule.nesterov else self.momentum

    def lamb(self, rule, gradient, rate):
        gradient = gradient * rule.rescale_grad
        if rule.clip_gradient:
            gradient = gradient / np.maximum(1, abs(gradient) / rule.clip_gradient)
        mean = self.mean = rule.beta1 * self.mean + (1 - rule.beta1) * gradient
        variance = rule.beta2 * self.variance + (1 - rule.beta2) * abs(gradient) ** 2
        self.variance = variance
        if rule.bias_correction:
            mean = mean / (1 - rule.beta1**self.updates)
            variance = variance / (1 - rule.beta2**self.updates)
        direction = mean / (np.sqrt(variance) + rule.epsilon)
        if not self.excluded:
            direction = direction + rule.weight_decay * self.weight
            w = np.clip(np.linalg.norm(self.weight), rule.lower_bound, rule.upper_bound or np.inf)
            if w and direction.any():
                rate *= w / np.linalg.norm(direction)
        return rate * direction


def as_numpy(tensor):
    return tensor.to_dense().numpy().astype(complex if tensor.is_complex() else float)


def random(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def with_tensors(rule, device="cpu"):
    """The rule with its numbers as float64 tensors, as when they follow schedules."""
    tensors = {
        name: torch.tensor(value, dtype=torch.float64, device=device)
        for name, value in vars(rule).items()
        if isinstance(value, float)
    }
    return dataclasses.replace(rule, **tensors)


def update(rule, weights, state, rate):
    kernels.update(rule, weights, [False] * len(weights), state, rate)


@pytest.fixture(params=["cpu", "chunks", "chunks with unread scalars", "any"])
def way(request, monkeypatch):
    """Sends the CPU's tensors down each path, including those of other devices."""
    if request.param == "any":
        monkeypatch.setattr(kernels, "_is_plain", lambda weight: False)
    if request.param.startswith("chunks"):
        monkeypatch.setattr(kernels, "_update_on_cpu", kernels._update_in_chunks)
        monkeypatch.setattr(kernels, "_CHUNK_SIZE", 20)
    if request.param == "chunks with unread scalars":
        monkeypatch.setattr(kernels, "is_number", lambda scalar: not torch.is_tensor(scalar))


@each_rule
@pytest.mark.parametrize("tensors", [False, True], ids=["numbers", "tensors"])
def test_a_mixed_group_follows_the_reference(way, rule, tensors):
    weights = {
        "matrix": random(3, 4),
        "scalar": random(),
        "zeros": torch.zeros(3),
        "empty": torch.zeros(0, 2),
        "flat": random(2),
        "late": random(5),
        "sparse": random(4, 2),
        "channels last": random(2, 3, 2, 2).to(memory_format=torch.channels_last),
        "strided": random(8)[::2],
        "double": random(6, dtype=torch.float64),
        "complex": random(3, dtype=torch.complex64),
        "bias": random(4),
    }
    excluded = [name == "bias" for name in weights]
    references = {name: Reference(rule, w, name == "bias") for name, w in weights.items()}
    state = defaultdict(dict)
    for seed, rate in enumerate([0.1, 0.3, 0.2], start=1):
        for name, weight in weights.items():
            if name == "late" and seed == 1:
                continue
            gradient = random(*weight.shape, dtype=weight.dtype, seed=seed)
            if name == "flat":
                gradient.zero_()
            weight.grad = gradient.to_sparse() if name == "sparse" else gradient
            references[name].update(gradient, rate)
        given = {w: w.grad.clone() for w in weights.values() if w.grad is not None}
        if tensors:
            rate_tensor = torch.tensor(rate, dtype=torch.float64)
            kernels.update(with_tensors(rule), [*weights.values()], excluded, state, rate_tensor)
            assert rate_tensor.item() == rate
        else:
            kernels.update(rule, [*weights.values()], excluded, state, rate)
        for weight, gradient in given.items():
            assert torch.equal(weight.grad.to_dense(), gradient.to_dense())

    for name, weight in weights.items():
        error = 1e-13 if name == "double" else 1e-6
        np.testing.assert_allclose(weight, references[name].weight, error, error, err_msg=name)
        assert list(state[weight]) == ["step", *rule.moments]
        assert state[weight]["step"].dtype == torch.int64
        assert state[weight]["step"] == references[name].updates


@lars_and_lamb
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_16_bit_weight_is_rounded_only_once(way, rule, dtype):
    weight = torch.tensor([300, -400, 7], dtype=dtype)  # Its squares overflow in float16.
    weight.grad = torch.tensor([500, 3, -600], dtype=dtype)
    reference = Reference(rule, weight.float())
    reference.update(weight.grad.float(), 0.3)
    state = defaultdict(dict)
    update(rule, [weight], state, 0.3)
    assert torch.equal(weight, torch.tensor(reference.weight).to(dtype))
    for name in rule.moments:
        np.testing.assert_allclose(state[weight][name], getattr(reference, name), rtol=1e-6)


@pytest.mark.parametrize("channels", [300, 1000, 40_000])
def test_the_norm_of_a_large_weight_is_accurate(channels):
    weight = random(4, channels, 5, 5).to(memory_format=torch.channels_last)
    weight.grad = torch.zeros_like(weight)
    first = (0, 0, 0, 0)
    weight.grad[first] = 1
    expected = weight[first].item() - np.linalg.norm(as_numpy(weight))
    with torch.autocast("cpu"):  # Which must not narrow the products.
        update(Lars(0, 0, 1, 0, nesterov=False), [weight], defaultdict(dict), 1.0)
    assert weight[first].item() == pytest.approx(expected, rel=1e-6)


class Recorder(dispatch.TorchDispatchMode):
    """Keeps, for each operation, the tensors that it gave on the `meta` device."""

    def __init__(self):
        super().__init__()
        self.results = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        parts = result if isinstance(result, list | tuple) else [result]
        tensors = [part for part in parts if torch.is_tensor(part) and part.is_meta]
        if tensors:
            self.results.append(tensors)
        return result


def on_meta(shapes, dtype=torch.float32):
    weights = [torch.empty(shape, dtype=dtype, device="meta") for shape in shapes]
    for weight in weights:
        weight.grad = torch.empty_like(weight)
    return weights


@each_rule
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.complex64], ids=str)
def test_a_device_needs_no_float64(rule, dtype):
    weights = on_meta([(), (2, 3)], dtype) + on_meta([(), (3,)], dtype)
    rate = torch.tensor(0.1, dtype=torch.float64)
    with Recorder() as recorder:
        for settings in (rule, with_tensors(rule)):
            kernels.update(settings, weights, [False, False, True, True], defaultdict(dict), rate)
    made = {tensor.dtype for tensors in recorder.results for tensor in tensors}
    assert kernels.wide_dtype(weights[0]) in made
    assert not made & {torch.float64, torch.complex128}


@each_rule
def test_nothing_is_read_back_from_a_device(rule):
    """To read a `meta` tensor raises."""
    weights = on_meta([(2, 3), (3,)])
    state = defaultdict(dict)
    update(rule, weights, state, torch.empty((), device="meta"))
    assert state[weights[0]]["step"] == 1


@lars_and_lamb
def test_a_group_may_span_devices(rule):
    weight = random(3)
    weight.grad = random(3, seed=1)
    reference = Reference(rule, weight)
    reference.update(weight.grad, 0.1)
    [elsewhere] = on_meta([(3,)])
    state = defaultdict(dict)
    update(rule, [elsewhere, weight], state, torch.tensor(0.1))
    np.testing.assert_allclose(weight, reference.weight, rtol=1e-6)
    assert state[elsewhere][rule.moments[0]].is_meta


@lars_and_lamb
def test_on_a_device_an_operation_takes_many_weights_but_no_more_than_a_chunk(rule):
    weights = on_meta([(2**20,)] * 20)
    with Recorder() as recorder:
        update(rule, weights, defaultdict(dict), 0.1)
    largest = max(sum(tensor.numel() for tensor in tensors) for tensors in recorder.results)
    assert largest == 2**23


@lars_and_lamb
@pytest.mark.parametrize("tensors", [False, True], ids=["numbers", "tensors"])
def test_a_compiled_update_is_one_graph_for_every_rate(rule, tensors):
    graphs = []

    def backend(graph, example_inputs):
        graphs.append(graph)
        return graph

    weights = [random(3), random(2, 2)]
    references = [Reference(rule, weight) for weight in weights]
    settings = with_tensors(rule) if tensors else rule
    rate = torch.zeros((), dtype=torch.float64)
    optimizer_class = adapter.LARS if rule is LARS else adapter.LAMB
    optimizer = optimizer_class(weights, rate, **vars(settings))

    def step():
        optimizer.step()

    torch.compiler.reset()
    compiled = torch.compile(step, backend=backend, fullgraph=True)
    # The first update makes the state, so compiled, it would be a graph of its own.
    for seed, run in enumerate([step, compiled, compiled, compiled], start=1):
        optimizer.param_groups[0]["lr"].fill_(seed / 10)
        for weight, reference in zip(weights, references, strict=True):
            weight.grad = random(*weight.shape, seed=seed)
            reference.update(weight.grad, seed / 10)
        run()
    assert len(graphs) == 1
    for weight, reference in zip(weights, references, strict=True):
        np.testing.assert_allclose(weight, reference.weight, rtol=1e-6, atol=1e-6)
