"""LARS and LAMB for PyTorch."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import torch

from lingsched.adapters.torch import (
    checkpoint,
    hooks,
    kernels,
    migration,
    sharding,
    stepping,
    updates,
)
from lingsched.adapters.torch.bindings import Bindings
from lingsched.adapters.torch.controller import Controller
from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.optim import rules
from lingsched.optim.patterns import Exclusion
from lingsched.plan.history import PlanHistory
from lingsched.schedule import BaseSchedule

Rate = float | BaseSchedule | Array


class _Layerwise(hooks.Controlled):
    """A group holds `lr`, the rule's settings, `exclude`, and which weights are `excluded`."""

    _rule: Any

    def __init__(self, params: Any, rule: Any, rate: Rate, exclude: str | Iterable[str]) -> None:
        exclusion = Exclusion(exclude)
        first_rate = rate
        if isinstance(rate, BaseSchedule):
            # A tensor, so that a compiled step does not recompile as it changes.
            first_rate = torch.tensor(rate(0), dtype=torch.float64)
        defaults = dataclasses.asdict(rule) | {"lr": first_rate, "exclude": exclusion.patterns}
        super().__init__(params, defaults)
        names = [name for group in self.param_groups for name in group.get("param_names", ())]
        exclusion.warn_of_unused(names)
        if isinstance(rate, BaseSchedule):
            self._follow(rate)

    def _follow(self, rate: BaseSchedule) -> None:
        bindings = Bindings(rate)
        # A group's `lr` is the one that was last applied.
        mode = stepping.Auto(looks_ahead=False)
        controller = Controller(bindings, mode, PlanHistory(bindings.followed))
        hooks.attach(controller, self)
        controller.step = checkpoint.take_record(self.param_groups, {}).updates or 0
        checkpoint.reserve_group_keys(controller, self.param_groups)
        controller.write(self)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds weights to those that are optimized.

        Args:
            param_group: The weights under `params`, and any settings of their own. If the rate is a
                schedule, their `lr_scale` multiplies it, and an `lr` of their own is refused.
        """
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        exclusion = Exclusion(group["exclude"])
        if exclusion.patterns and "param_names" not in group:
            raise ConfigError("needs the weights' names. Pass named_parameters()", "exclude")
        names = group.get("param_names") or [""] * len(group["params"])
        group["excluded"] = [exclusion.covers(name) for name in names]
        if isinstance(self.defaults["lr"], torch.Tensor) and not torch.is_tensor(group["lr"]):
            group["lr"] = torch.tensor(group["lr"], dtype=torch.float64)

    def step(self, closure: Callable[[], Array] | None = None) -> Array:
        """Updates every weight that has a gradient.

        Args:
            closure: Computes the loss and the gradients. If given, it is called first.

        Returns:
            What `closure` returned, or None.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        sharding.refuse_fsdp1_shards(self)
        with torch.no_grad():
            for group in self.param_groups:
                # The fields' names. `dataclasses.fields` would break a compiled step's graph.
                rule = self._rule(*[group[name] for name in self._rule.__match_args__])
                kernels.update(rule, group["params"], group["excluded"], self.state, group["lr"])
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resumes from a checkpoint.

        The moments stay at least float32, where PyTorch would round them to the weights' dtype.

        Args:
            state_dict: What `state_dict()` gave.
        """
        super().load_state_dict(state_dict)
        for saved, group in zip(state_dict["param_groups"], self.param_groups, strict=True):
            updates.load_wide_moments(self.state, group, saved, state_dict["state"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        schedule = migration.take_layerwise_schedule(self)
        if schedule is not None:
            self._follow(schedule)


class LARS(_Layerwise):
    """Layer-wise adaptive rate scaling (arXiv:1708.03888), as in `flax.optim.LARS`.

    For a weight `w` with the gradient `g` and the momentum `m`::

        ratio = trust_coefficient * |w| / (|g| + weight_decay * |w| + eps)
        step = learning_rate * ratio * (g + weight_decay * w)
        m = beta * m + step
        w -= m

    The ratio is 1 if either norm is 0. The momentum and the norms are at least float32.

    Args:
        params: The weights or their groups, as for any PyTorch optimizer. For `exclude` they need
            names, as from `model.named_parameters()`.
        learning_rate: A number, a tensor, or an instantiated schedule. The optimizer follows a
            schedule by itself, with no `Scheduler`.
        beta: The decay of the momentum.
        weight_decay: The multiple of the weight that is added to its gradient.
        trust_coefficient: Scales the ratio.
        eps: Added to the ratio's divisor.
        nesterov: Whether to subtract `step + beta * m` in place of `m`.
        exclude: One regular expression or several, searched in paths such as `dense.weight`.
            A weight that matches gets neither decay nor the ratio.

    Raises:
        ConfigError: A setting is negative, a beta is 1 or more, or a pattern is malformed or has no
            names to search in.

    >>> weight = torch.tensor([3.0, 4.0])
    >>> weight.grad = torch.tensor([0.0, 2.0])
    >>> LARS([weight], 1.0, trust_coefficient=0.1).step()
    >>> weight  # It has moved by a tenth of its norm.
    tensor([3.0000, 3.5000])
    """

    _rule = rules.Lars

    def __init__(
        self,
        params: Any,
        learning_rate: Rate,
        beta: float = 0.9,
        weight_decay: float = 0.0,
        trust_coefficient: float = 0.001,
        eps: float = 0.0,
        nesterov: bool = False,
        exclude: str | Iterable[str] = (),
    ) -> None:
        rule = rules.Lars(beta, weight_decay, trust_coefficient, eps, nesterov)
        super().__init__(params, rule, learning_rate, exclude)


class LAMB(_Layerwise):
    """Layer-wise adaptive moments (arXiv:1904.00962), as in MXNet.

    For a weight `w`, with Adam's `mean` and `variance` of its gradient::

        u = mean / (sqrt(variance) + epsilon) + weight_decay * w
        ratio = clip(|w|, lower_bound, upper_bound) / |u|
        w -= learning_rate * ratio * u

    The ratio is 1 if either of its terms is 0. The moments and the norms are at least float32.

    Args:
        params: The weights or their groups, as for any PyTorch optimizer. For `exclude` they need
            names, as from `model.named_parameters()`.
        learning_rate: A number, a tensor, or an instantiated schedule. The optimizer follows a
            schedule by itself, with no `Scheduler`.
        beta1: The decay of the first moment.
        beta2: The decay of the second moment.
        epsilon: Added to the root of the variance.
        lower_bound: The least that `|w|` is taken to be. None or 0 means no bound.
        upper_bound: The most that `|w|` is taken to be. None or 0 means no bound.
        bias_correction: Whether to correct the moments for having started at 0.
        weight_decay: The multiple of the weight that is added to `u`.
        rescale_grad: Multiplies the gradient first.
        clip_gradient: Then limits the size of each of its elements. None or 0 means no limit.
        exclude: One regular expression or several, searched in paths such as `dense.weight`.
            A weight that matches gets neither decay nor the ratio.

    Raises:
        ConfigError: A setting is negative, a beta is 1 or more, or a pattern is malformed or has no
            names to search in.

    >>> weight = torch.tensor([3.0, 4.0])
    >>> weight.grad = torch.tensor([0.0, 2.0])
    >>> LAMB([weight], 0.1).step()
    >>> weight  # It has moved by a tenth of its norm.
    tensor([3.0000, 3.5000])
    """

    _rule = rules.Lamb

    def __init__(
        self,
        params: Any,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        weight_decay: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float | None = None,
        exclude: str | Iterable[str] = (),
    ) -> None:
        rule = rules.Lamb(
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
            lower_bound=lower_bound,
            upper_bound=upper_bound,
            bias_correction=bias_correction,
            weight_decay=weight_decay,
            rescale_grad=rescale_grad,
            clip_gradient=clip_gradient,
        )
        super().__init__(params, rule, learning_rate, exclude)
