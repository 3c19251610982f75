"""Tools whose configs are not read. Knowing them keeps them from being taken for another's."""

from lingsched.config.tools.tool import Keys

# A config is a tool's if it has all the keys of one of that tool's rows.
_SIGNS = [
    ("Composer or LLM Foundry", {"max_duration", "model.name", "train_loader"}),
    ("Composer or LLM Foundry", {"max_duration", "optimizer.lr", "scheduler.t_warmup"}),
    ("ESPnet", {"optim", "optim_conf"}),
    ("fairseq", {"lr_scheduler._name", "optimization"}),
    ("fairseq", {"optimization.max_update", "optimization.lr"}),
    ("GPT-NeoX", {"train_iters", "train_micro_batch_size_per_gpu"}),
    ("GPT-NeoX", {"train-iters", "train_micro_batch_size_per_gpu"}),
    ("Levanter", {"optimizer.learning_rate", "trainer.train_batch_size"}),
    ("Levanter", {"optimizer.learning_rate", "trainer.mp"}),
    ("litgpt", {"out_dir", "train.micro_batch_size"}),
    ("NeMo", {"model.optim", "trainer"}),
    ("OLMo-core", {"train_module.optim", "trainer.max_duration"}),
    ("OpenNMT", {"save_model", "train_steps"}),
    ("torchtune", {"optimizer._component_"}),
    ("Ultralytics", {"lr0", "lrf"}),
    ("Weights & Biases", {"_wandb"}),
    ("Weights & Biases", {"wandb_version"}),
    ("verl", {"actor_rollout_ref"}),
]


def seems_to_be(keys: Keys) -> str | None:
    """Which of these tools a config is evidently from, if any."""
    for name, sign in _SIGNS:
        if sign <= keys:
            return name
    return None
