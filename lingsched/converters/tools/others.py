"""Tools whose configs are not read. Knowing them keeps them from being taken for another's."""

from lingsched.converters.tools.tool import Keys

# A config is a tool's if it has all the keys of one of that tool's rows.
_SIGNS = [
    ("ESPnet", {"optim", "optim_conf"}),
    ("Levanter", {"trainer.train_batch_size", "optimizer.learning_rate"}),
    ("litgpt", {"out_dir", "train.micro_batch_size"}),
    ("NeMo", {"model.optim", "trainer"}),
    ("OpenNMT", {"save_model", "train_steps"}),
    ("Ultralytics", {"lr0", "lrf"}),
]


def seems_to_be(keys: Keys) -> str | None:
    """Which of these tools a config is evidently from, if any."""
    for name, sign in _SIGNS:
        if sign <= keys:
            return name
    return None
