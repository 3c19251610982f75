"""Parses a Trainer's `training_args.bin` to plain data, without importing or running anything."""

import functools
import io
import zipfile
from typing import Any

from lingsched import limits
from lingsched.config.detection import ZIP_MAGIC
from lingsched.config.formats import unpickling
from lingsched.config.formats.unpickling import Global, Instance
from lingsched.errors import ConfigError, brief, error_source
from lingsched.limits import Budget, check_limit
from lingsched.plan.file_format import mappings
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.unresolved import Unreadable

# Before its zip format, `torch.save` wrote this, a version and a description of the machine, each
# as a pickle, ahead of the object's own.
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_SUPPORTED_FILES = "The only such file that lingsched reads is a Trainer's training_args.bin"

_REQUIRED_ARGUMENTS = {"learning_rate", "lr_scheduler_type", "per_device_train_batch_size"}
_TOOL_BY_PACKAGE = {
    "trl": "TRL",
    "llamafactory": "LLaMA-Factory",
    "axolotl": "axolotl",
    "swift": "ms-swift",
}
_RUNTIME_STATE = {"distributed_state", "deepspeed_plugin", "hf_deepspeed_config", "local_rank"}
# In these copies of the config, the Trainer has already resolved each "auto".
_DEEPSPEED_CONFIGS = (
    ("hf_deepspeed_config", "config"),
    ("deepspeed_plugin", "hf_ds_config", "config"),
)
_DICT_CLASSES = ("OrderedDict", "defaultdict")
_BUILTINS = ("builtins", "__builtin__")
# The path of each value repeats the keys above it.
_MAX_KEY_LENGTH = 256
_MAX_KEYS_SHOWN = 4


def parse(content: bytes, file: str) -> Document:
    """Returns the arguments in a `training_args.bin`.

    Raises:
        ConfigError: It is any other pickle or zip, is damaged, or exceeds the limits.
    """
    with error_source(file):
        _check_size(content)
        root = _unpickle(content)
        attributes = _attributes(root)
        if not attributes.keys() >= _REQUIRED_ARGUMENTS:
            raise ConfigError(f"is a pickle of {_describe(root)}. {_SUPPORTED_FILES}")
        public = {
            name: value
            for name, value in attributes.items()
            if not name.startswith("_") and name not in _RUNTIME_STATE
        }
        arguments = public | _deepspeed_config(root) | _device_counts(attributes)
        fix = "Shared objects count each time. Is it the right file?"
        budget = Budget(file, fix, max_characters=limits.CONFIG_BYTES)
        data = mappings.to_data(arguments, budget, functools.partial(_to_plain, budget=budget))
    tool = _detect_tool(root.factory, data)
    assumptions = {}
    if tool == "LLaMA-Factory":
        assumptions["learning_rate"] = "no PPO, LoRA+ or custom optimizer, which this file omits"
    if tool == "transformers" and not root.factory.module.startswith("transformers."):
        assumptions["learning_rate"] = f"the Trainer's own scheduler for {brief(root.factory.name)}"
    return Document(data, {"": file}, syntax="pickle", tool=tool, assumptions=assumptions)


def _check_size(content: bytes) -> None:
    fix = f"It may be a model's weights or an optimizer's state. {_SUPPORTED_FILES}"
    check_limit(len(content), limits.CONFIG_BYTES, "bytes", fix)


def _unpickle(content: bytes) -> Any:
    if content.startswith(ZIP_MAGIC):
        return unpickling.load(io.BytesIO(_extract_pickle(content)))
    stream = io.BytesIO(content)
    first = unpickling.load(stream)
    if first != _TORCH_MAGIC:
        return first
    unpickling.load(stream)
    unpickling.load(stream)
    return unpickling.load(stream)


def _extract_pickle(content: bytes) -> bytes:
    """Returns the pickle inside a zip that `torch.save` wrote."""
    # With other methods, such as bzip2, zipfile cannot limit the decompressed size of one read.
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    pickled = None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            found = [each for each in archive.infolist() if each.filename.endswith("/data.pkl")]
            if len(found) == 1 and found[0].compress_type in methods:
                with archive.open(found[0]) as member:
                    pickled = member.read(limits.CONFIG_BYTES + 1)
    except Exception:  # Its errors for a damaged file share no narrower base class.
        raise ConfigError("is a zip that is damaged or truncated. Copy it again") from None
    if pickled is None:
        raise ConfigError(f"is a zip, but not one that torch.save wrote. {_SUPPORTED_FILES}")
    _check_size(pickled)
    return pickled


def _attributes(value: Any) -> dict[str, Any]:
    """Returns an object's attributes, or an empty dict for any other value."""
    match value:
        case Instance(factory=Global(), state=dict() as state):
            return state
    return {}


def _as_dict(value: Any) -> dict[str, Any] | None:
    """Returns the items of any kind of dict, or None for any other value."""
    match value:
        case Instance(factory=Global("collections", name)) if name in _DICT_CLASSES:
            return value.items
    return value if isinstance(value, dict) else None


def _describe(root: Any) -> str:
    if (items := _as_dict(root)) is not None:
        keys = [brief(key) for key in list(items)[:_MAX_KEYS_SHOWN]]
        return f"a dict that begins with {', '.join(keys)}" if keys else "an empty dict"
    if isinstance(root, Instance):
        return f"a {brief(str(root.factory))}" if isinstance(root.factory, Global) else "an object"
    return "a list" if type(root) in (list, tuple) else "a single value"


def _deepspeed_config(root: Instance) -> dict[str, Any]:
    """Returns the argument `deepspeed` as the config itself, if the pickle contains that."""
    for path in _DEEPSPEED_CONFIGS:
        value: Any = root
        for name in path:
            value = _attributes(value).get(name)
        if isinstance(value, dict | Instance):
            return {"deepspeed": value}
    return {}


def _device_counts(attributes: dict[str, Any]) -> dict[str, Any]:
    """Returns the GPUs per process and the number of processes, which multiply the batch size."""
    counts = {
        "_n_gpu": attributes.get("_n_gpu"),
        "world_size": _attributes(attributes.get("distributed_state")).get("num_processes"),
    }
    return {key: count for key, count in counts.items() if count is not None}


def _detect_tool(cls: Global, data: dict[str, Any]) -> str:
    """Returns the tool whose reader to use. For a script's own subclass, only the keys tell."""
    if "num_ppo_epochs" in data:
        return "TRL"
    if "cosine_min_lr_ratio" in data:
        return "axolotl"
    return _TOOL_BY_PACKAGE.get(cls.module.partition(".")[0], "transformers")


def _to_plain(value: Any, budget: Budget) -> Any:
    """Converts one unpickled value, but not its contents, to a dict, a list or a scalar."""
    items = _as_dict(value)
    if items is None and isinstance(value, Instance) and isinstance(value.state, dict):
        attributes = _attributes(value)
        items = {name: item for name, item in attributes.items() if not name.startswith("_")}
        budget.spend(values=len(attributes) - len(items))  # Skipping them takes time too.
    if items is not None:
        longest_key = max(map(len, items), default=0)
        check_limit(longest_key, _MAX_KEY_LENGTH, "characters in a key", "Is it the right file?")
        return items
    match value:
        case Instance(Global(module, "set" | "frozenset"), [list() as members]) if (
            module in _BUILTINS
        ):
            return members
        case Instance(Global(module, "getattr"), [Global(), str() as name]) if module in _BUILTINS:
            return name.lower()  # Early releases of Python 3.11 pickled an enum member by name.
        case Instance(Global(_, name), [str() as enum_value]) if name[:1].isupper():
            return enum_value
        case Instance():
            return Unreadable("it is an object that only running the pickle would create")
    is_sequence = isinstance(value, list | tuple) and not isinstance(value, Global)
    if is_sequence or unpickling.is_scalar(value):
        return value
    return Unreadable("it is a class, bytes or a huge number")
