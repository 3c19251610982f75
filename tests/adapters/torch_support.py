"""For PyTorch's tests. A module that imports this is skipped where PyTorch is absent."""

import io
import warnings

import pytest

from tests.cases import line
from tests.support import params

torch = pytest.importorskip("torch")
adapter = pytest.importorskip("lingsched.adapters.torch")

# For a module's `pytestmark`: a warning that a test does not expect fails it.
# In PyTorch 2.6, `SequentialLR` passes an epoch to any scheduler, and PyTorch then warns of that.
NO_WARNINGS = [
    pytest.mark.filterwarnings("error::UserWarning"),
    *[pytest.mark.filterwarnings("ignore:The epoch parameter")] * (torch.__version__ < "2.7"),
]

FALLING = params(line((0, 1), (10, 0))).Instantiate()


def sgd(groups=1, lr=7.0):
    weights = [scalar() for _ in range(groups)]
    return torch.optim.SGD([{"params": [w]} for w in weights], lr=lr)


def moves(optimizer, scheduler=None, updates=1):
    """Trains with a gradient of 1, and gives how far the last update moved each weight."""
    weights = weights_of(optimizer)
    for _ in range(updates):
        before = [w.item() for w in weights]
        for w in weights:
            w.grad = torch.ones_like(w)
        optimizer.step()
        if scheduler:
            scheduler.step()
    distances = [old - w.item() for old, w in zip(before, weights, strict=True)]
    return pytest.approx(distances, rel=1e-5)


def reloaded(state):
    """What a checkpoint gives back."""
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def scalar(value=0.0):
    return torch.nn.Parameter(torch.tensor(float(value)))


def weights_of(optimizer):
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def scaled_update(scaler, optimizer, gradient):
    """An update through a `GradScaler`, which skips it if the `gradient` is infinite."""
    optimizer.zero_grad()
    scaler.scale(sum((weight * gradient).sum() for weight in weights_of(optimizer))).backward()
    scaler.step(optimizer)
    scaler.update()


def as_module(optimizer):
    """A model of the optimizer's weights, as `torch.distributed.checkpoint` needs one."""
    return torch.nn.ParameterList(weights_of(optimizer))


def save_distributed(optimizer, folder, flatten=False, scheduler=None):
    from torch.distributed import checkpoint

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
        warnings.filterwarnings("ignore", "TypedStorage is deprecated")  # By PyTorch 2.6 itself.
        checkpoint.save(_distributed_state(optimizer, flatten, scheduler), checkpoint_id=folder)


def load_distributed(optimizer, folder, flatten=False, scheduler=None):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint import state_dict

    state = _distributed_state(optimizer, flatten, scheduler)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
        checkpoint.load(state, checkpoint_id=folder)
    state_dict.set_state_dict(
        as_module(optimizer),
        optimizer,
        model_state_dict=state["model"],
        optim_state_dict=state["optimizer"],
        options=state_dict.StateDictOptions(flatten_optimizer_state_dict=flatten),
    )
    if scheduler is not None:
        scheduler.load_state_dict(state["scheduler"])


def _distributed_state(optimizer, flatten, scheduler):
    from torch.distributed.checkpoint import state_dict

    options = state_dict.StateDictOptions(flatten_optimizer_state_dict=flatten)
    weights, own = state_dict.get_state_dict(as_module(optimizer), optimizer, options=options)
    state = {"model": weights, "optimizer": own}
    if scheduler is not None:
        state["scheduler"] = scheduler.state_dict()
    return state
