"""mead's PyTorch and TensorFlow 1 optimizers. Each imports its framework on first use."""

from typing import Any

from lingsched.converters import parts
from lingsched.converters.mead import table
from lingsched.converters.mead.schedulers import create_lr_scheduler
from lingsched.errors import ConfigError, import_extra
from lingsched.plan import Plan

_DEFAULT_LR = 0.01


def _parse_config(config: dict[str, Any]) -> tuple[Plan, float, Any]:
    """Returns a plan with the optimizer's settings, the base learning rate, and the scheduler."""
    rate = table.base_lr(config, _DEFAULT_LR)
    kind = config.get("lr_scheduler_type") or "default"
    scheduler = config.get("lr_function") or create_lr_scheduler(
        **config | {"lr": rate, "lr_scheduler_type": kind}
    )
    p = Plan.Params().Set(
        schedules={"learning_rate": parts.constant(0)}, optimizer=table.optimizer_section(config)
    )
    return p.Instantiate(), rate, scheduler


class OptimizerManager:
    """A PyTorch optimizer that applies `lr_function(global_step)` in each update.

    mead's own class applies each rate one update late. This one does not.

    Args:
        model_or_params: A `torch.nn.Module`, or its weights.
        global_step: The number of updates that have been made, for a run that resumes.
        **config: The keys of a config's `train` section. `optim` is sgd (the default), adam, adamw,
            adadelta or rmsprop, with `mom`, `weight_decay`, `clip` and that optimizer's own keys.
            The rate is `lr`, or else `eta`, or else 0.01. It follows `lr_function` if that is
            given, and otherwise `lr_scheduler_type`.

    Attributes:
        optimizer: The wrapped PyTorch optimizer.
        lr_function: The scheduler: a function from a step to a rate.
        global_step: The number of updates so far.
        current_lr: The rate that the next update will apply.

    Raises:
        ConfigError: A key has a value that cannot be used, or the weights come in groups.
    """

    def __init__(self, model_or_params: Any, global_step: int = 0, **config: Any) -> None:
        from lingsched.adapters.torch import building  # Deferred, since it imports PyTorch.

        plan, _, self.lr_function = _parse_config(config)
        if hasattr(model_or_params, "named_parameters"):
            named = list(model_or_params.named_parameters())
        else:
            named = [(str(index), weight) for index, weight in enumerate(model_or_params)]
        if any(isinstance(weight, dict) for _, weight in named):
            raise ConfigError("For parameter groups, use lingsched.adapters.torch.Scheduler.")
        section = plan.require_optimizer()
        self.optimizer = building.unscheduled(section, named, options={})
        self.global_step = global_step
        self.update_lr()

    def update_lr(self) -> float:
        """Sets the optimizer's rate to that of `global_step`, and returns it."""
        self.current_lr = float(self.lr_function(self.global_step))
        for group in self.optimizer.param_groups:
            group["lr"] = self.current_lr
        return self.current_lr

    def step(self) -> None:
        """Updates the weights from their gradients, and moves on to the next step's rate."""
        self.update_lr()
        self.optimizer.step()
        self.global_step += 1
        self.update_lr()

    def zero_grad(self) -> None:
        """Clears the gradients."""
        self.optimizer.zero_grad()


def optimizer(loss: Any, **config: Any) -> tuple[Any, Any]:
    """Adds the training of `loss` to a TensorFlow 1 graph.

    Args:
        loss: The tensor to minimise, in the default graph.
        **config: The keys of a config's `train` section, as for `OptimizerManager`. Here the
            scheduler is called with two tensors: the base rate and the step.

    Returns:
        The global step's variable, and the operation that makes one update and advances it.

    Raises:
        ConfigError: A key has a value that cannot be used.
    """
    tf = import_extra("tensorflow", "tf").compat.v1
    plan, base_rate, scheduler = _parse_config(config)
    settings = plan.require_optimizer()
    values = settings.values
    step = tf.train.get_or_create_global_step()
    rate = scheduler(tf.constant(base_rate, tf.float32), step)
    if settings.name == "sgd":
        opt = tf.train.MomentumOptimizer(rate, values["momentum"], use_nesterov=values["nesterov"])
    elif settings.name == "adadelta":
        opt = tf.train.AdadeltaOptimizer(rate, values["rho"], values["epsilon"])
    elif settings.name == "rmsprop":
        opt = tf.train.RMSPropOptimizer(rate, values["rho"], values["momentum"], values["epsilon"])
    else:
        opt = tf.train.AdamOptimizer(rate, values["beta1"], values["beta2"], values["epsilon"])
    pairs = [(g, w) for g, w in opt.compute_gradients(loss) if g is not None]
    gradients, weights = [g for g, _ in pairs], [w for _, w in pairs]
    if settings.clip_norm:
        gradients, _ = tf.clip_by_global_norm(gradients, settings.clip_norm)
    decay = values["weight_decay"]
    decay_ops = []
    if decay and settings.name == "adamw":
        # Decay the weights only after the gradients are computed. A sparse gradient is not a
        # tensor, so depend on its `values`.
        with tf.control_dependencies([loss, *(getattr(g, "values", g) for g in gradients)]):
            decay_ops = [
                w.assign_sub(tf.cast(rate, w.dtype.base_dtype) * decay * w) for w in weights
            ]
    elif decay:
        gradients = [decay * w + g for g, w in zip(gradients, weights, strict=True)]
    with tf.control_dependencies(decay_ops):
        return step, opt.apply_gradients(zip(gradients, weights, strict=True), step)
