"""Makes the `Trainer` of transformers follow a plan."""

from typing import Any

import transformers

from lingsched.adapters import trainer_facts, versions
from lingsched.adapters.torch import deepspeed_engine
from lingsched.adapters.transformers import arguments
from lingsched.adapters.transformers.callback import PlanCallback
from lingsched.errors import InvalidValueError, error_path
from lingsched.plan import Plan
from lingsched.plan.file_format import saving

__all__ = ["PLAN_FILE", "attach"]

PLAN_FILE = saving.PLAN_FILE
"""The name of the config that is saved beside each checkpoint's `training_args.bin`."""


def attach(trainer: Any, plan: Plan | Plan.Params) -> None:
    """Makes `trainer.train()` follow a plan: its optimizer, its groups and its schedules.

    Each evaluation during training reaches any `DevBased`, with `metric_for_best_model` or else the
    loss. The logs get each schedule's applied value, and each checkpoint gets the plan, as
    `lingsched.yaml`. The plan's `clip_norm`, if it is set, becomes the `max_grad_norm`.

    Args:
        trainer: A `transformers.Trainer`, or one of a subclass.
        plan: A plan or its Params. Params take the length, the steps per epoch and the batch size
            from the trainer, as far as they do not state them. A `custom` optimizer is the class
            that `optim` names. With no `optimizer` section, the plan drives only the rate of the
            trainer's own optimizer.

    Raises:
        ConfigError: transformers is too old, or DeepSpeed's config has its own optimizer or
            scheduler. Before its first update, `train` raises one if the plan and the trainer
            disagree on a fact; if a resume would move the steps already trained; or if an argument
            that the plan replaces has changed since this call, as `learning_rate` does in a
            `hyperparameter_search`.
    """
    versions.require("transformers")
    versions.require("accelerate")
    if not isinstance(trainer, transformers.Trainer):
        with error_path("trainer"):
            raise InvalidValueError("a transformers.Trainer", trainer)
    params = trainer_facts.require_plan(plan, needs_optimizer=False)
    if trainer.is_deepspeed_enabled:
        deepspeed_engine.refuse_competitors(arguments.deepspeed_config(trainer))
    earlier = trainer.pop_callback(PlanCallback)
    if earlier is not None:
        trainer.optimizer = earlier.users_optimizer
        trainer.lr_scheduler = None
    arguments.warn_of_replaced(trainer, params)
    callback = PlanCallback(trainer, plan if isinstance(plan, Plan) else params)
    trainer.add_callback(callback)
    # These are the methods that a subclass would override.
    trainer.train = callback.train
    trainer.set_initial_training_values = callback.set_initial_training_values
    trainer.create_optimizer = callback.create_optimizer
    trainer.create_scheduler = callback.create_scheduler
    trainer.save_model = callback.save_model
    trainer.log = callback.log
