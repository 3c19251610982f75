"""LARS and LAMB in PyTorch, against timm's."""

import importlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from benchmarks.timing import Row, interleaved
from lingsched.backends import Array

_BAR = 0.9
_DECAY = 0.01
_WIDTH = 164
# A transformer's block has four matrices, their biases, and the scales and offsets of two norms.
_BLOCK = [
    (3 * _WIDTH, _WIDTH),
    (3 * _WIDTH,),
    (_WIDTH, _WIDTH),
    (_WIDTH,),
    (4 * _WIDTH, _WIDTH),
    (4 * _WIDTH,),
    (_WIDTH, 4 * _WIDTH),
    (_WIDTH,),
] + [(_WIDTH,)] * 4
# Each model has 300 tensors, and 8 million weights in all.
_MODELS: dict[str, Sequence[tuple[int, ...]]] = {
    "equal tensors": [(163, 164)] * 300,
    "matrices and vectors": _BLOCK * 25,
}


def _from_timm(name: str) -> ModuleType:
    """A module of `timm.optim`, loaded without timm's `__init__`, which needs torchvision."""
    folder = Path(sys.prefix, "tools", "timm", "optim")
    if not folder.is_dir():
        raise ModuleNotFoundError(f"This benchmark needs timm, which `make bench` puts in {folder}")
    # An empty package over the same folder, in which the module finds its relative imports.
    package = ModuleType("timm_optimizers")
    package.__path__ = [str(folder)]
    sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(f"{package.__name__}.{name}")


def _weights(shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Random weights with random gradients, which are the same at each call."""
    import torch

    generator = torch.Generator().manual_seed(0)
    weights = []
    for shape in shapes:
        weight = torch.nn.Parameter(torch.randn(shape, generator=generator))
        weight.grad = torch.randn(shape, generator=generator)
        weights.append(weight)
    return weights


def torch_layerwise() -> Iterator[Row]:
    """One update of eight million weights, in 300 tensors."""
    from lingsched.adapters.torch import LAMB, LARS

    timm_lars = _from_timm("lars").Lars
    timm_lamb = _from_timm("lamb").Lamb

    # No `race`, which would compare the results: the optimizers give none.
    for model, shapes in _MODELS.items():
        # timm's LARS has no momentum unless it is asked for, and its LAMB clips unless told not to.
        ours, theirs = interleaved(
            LARS(_weights(shapes), 0.001, beta=0.9, weight_decay=_DECAY).step,
            timm_lars(_weights(shapes), 0.001, momentum=0.9, weight_decay=_DECAY).step,
        )
        yield Row(f"LARS in PyTorch, {model}", ours=ours, against="timm", theirs=theirs, bar=_BAR)
        ours, theirs = interleaved(
            LAMB(_weights(shapes), 0.001, weight_decay=_DECAY).step,
            timm_lamb(_weights(shapes), 0.001, weight_decay=_DECAY, max_grad_norm=None).step,
        )
        yield Row(f"LAMB in PyTorch, {model}", ours=ours, against="timm", theirs=theirs, bar=_BAR)


ALL = [torch_layerwise]
