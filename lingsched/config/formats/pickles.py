"""The `training_args.bin` that a Trainer saves, read as data with nothing in it imported or run."""

import io
import re
from typing import Any

from lingsched import limits
from lingsched.config.formats import unpickling
from lingsched.config.formats.unpickling import Name, Record
from lingsched.errors import ConfigError, brief, reading
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.unresolved import Unreadable

_ZIP = b"PK\x03\x04"
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]")
# Before its zip format, `torch.save` wrote this, a version and a description of the machine, each
# as a pickle, ahead of the object's own.
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_WHAT_IS_READ = "The only such file that lingsched reads is a Trainer's training_args.bin"

_OF_EVERY_TRAINER = {"learning_rate", "lr_scheduler_type", "per_device_train_batch_size"}
_TOOL_OF_PACKAGE = {
    "trl": "TRL",
    "llamafactory": "LLaMA-Factory",
    "axolotl": "axolotl",
    "swift": "ms-swift",
}
_LIVE_STATE = {"distributed_state", "deepspeed_plugin", "hf_deepspeed_config", "local_rank"}
# By the time that it is saved, the Trainer has filled in each "auto" of these copies.
_DEEPSPEED_CONFIGS = (
    ("hf_deepspeed_config", "config"),
    ("deepspeed_plugin", "hf_ds_config", "config"),
)
_DICTS = (None, Name("collections", "OrderedDict"), Name("collections", "defaultdict"))
_BUILTINS = ("builtins", "__builtin__")
_LONGEST_INT_BITS = 128
# The path of each value repeats the keys above it.
_LONGEST_KEY = 256
_KEYS_SHOWN = 4


def is_pickle(content: bytes) -> bool:
    """Whether a file begins as a pickle does, or as the zip that `torch.save` puts one in."""
    return content.startswith(_ZIP) or bool(_PICKLE_START.match(content))


def parse(content: bytes, file: str) -> Document:
    """The arguments in a `training_args.bin`.

    Raises:
        ConfigError: It is any other pickle or zip, is damaged, or is beyond the limits.
    """
    with reading(file):
        if len(content) > limits.CONFIG_BYTES:
            raise _too_large()
        root = _unpickled(content)
        attributes = _attributes(root)
        if not attributes.keys() >= _OF_EVERY_TRAINER:
            raise ConfigError(f"is a pickle of {_described(root)}. {_WHAT_IS_READ}")
        public = {
            name: value
            for name, value in attributes.items()
            if not name.startswith("_") and name not in _LIVE_STATE
        }
        copier = _Copier()
        data = copier.mapping(public | _deepspeed(root) | _devices(attributes), depth=0)
    tool = _tool(root.maker, data)
    doubts = {}
    if tool == "LLaMA-Factory":
        doubts["learning_rate"] = "no PPO, LoRA+ or optimizer of its own: this file would not say"
    if tool == "transformers" and not root.maker.module.startswith("transformers."):
        doubts["learning_rate"] = f"the Trainer's own scheduler for {brief(root.maker.name)}"
    return Document(data, {"": file}, syntax="pickle", tool=tool, doubts=doubts)


def _too_large() -> ConfigError:
    return ConfigError(
        f"is a pickle or zip of more than {limits.CONFIG_BYTES // 2**20} MiB, perhaps a model's "
        f"weights or an optimizer's state. {_WHAT_IS_READ}"
    )


def _unpickled(content: bytes) -> Any:
    if content.startswith(_ZIP):
        return unpickling.read(io.BytesIO(_unzipped(content)))
    stream = io.BytesIO(content)
    first = unpickling.read(stream)
    if first != _TORCH_MAGIC:
        return first
    unpickling.read(stream)
    unpickling.read(stream)
    return unpickling.read(stream)


def _unzipped(content: bytes) -> bytes:
    """The pickle in a zip of `torch.save`."""
    import zipfile  # Here, to keep `import lingsched` quick.

    # Python cannot bound what the other methods, such as bzip2, give for one read.
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    pickled = None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            found = [each for each in archive.infolist() if each.filename.endswith("/data.pkl")]
            if len(found) == 1 and found[0].compress_type in methods:
                with archive.open(found[0]) as member:
                    pickled = member.read(limits.CONFIG_BYTES + 1)
    except Exception:  # Its errors for a damaged file have no narrower base in common.
        raise ConfigError("is a zip that is damaged or cut short. Copy it again") from None
    if pickled is None:
        raise ConfigError(f"is a zip, but not one that torch.save wrote. {_WHAT_IS_READ}")
    if len(pickled) > limits.CONFIG_BYTES:
        raise _too_large()
    return pickled


def _entries(record: Record) -> dict[str, Any]:
    """Those whose keys are text or short numbers, which become text."""
    pairs = zip(record.entries[::2], record.entries[1::2], strict=True)
    return {str(key): value for key, value in pairs if _is_scalar(key)}


def _attributes(value: Any) -> dict[str, Any]:
    """Those of an object. Anything else has none."""
    is_object = isinstance(value, Record) and isinstance(value.maker, Name)
    return _entries(value.state) if is_object and isinstance(value.state, Record) else {}


def _is_scalar(value: Any) -> bool:
    if isinstance(value, int):
        return value.bit_length() <= _LONGEST_INT_BITS
    return value is None or isinstance(value, str | float)


def _described(root: Any) -> str:
    if not isinstance(root, Record):
        return "a list" if isinstance(root, list) else "a single value"
    if root.maker not in _DICTS:
        return f"a {brief(str(root.maker))}" if isinstance(root.maker, Name) else "an object"
    keys = [brief(key) for key in list(_entries(root))[:_KEYS_SHOWN]]
    return f"a dict that begins with {', '.join(keys)}" if keys else "an empty dict"


def _deepspeed(root: Record) -> dict[str, Any]:
    """The argument `deepspeed` as the config itself, if that is in the pickle."""
    for path in _DEEPSPEED_CONFIGS:
        value: Any = root
        for name in path:
            value = _attributes(value).get(name)
        if isinstance(value, Record):
            return {"deepspeed": value}
    return {}


def _devices(attributes: dict[str, Any]) -> dict[str, Any]:
    """The GPUs of one process and the number of processes, which multiply the batch."""
    counts = {
        "_n_gpu": attributes.get("_n_gpu"),
        "world_size": _attributes(attributes.get("distributed_state")).get("num_processes"),
    }
    return {key: count for key, count in counts.items() if count is not None}


def _tool(cls: Name, data: dict[str, Any]) -> str:
    """Whose reader knows these arguments. A script's own subclass shows that only by its keys."""
    if "num_ppo_epochs" in data:
        return "TRL"
    if "cosine_min_lr_ratio" in data:
        return "axolotl"
    return _TOOL_OF_PACKAGE.get(cls.module.partition(".")[0], "transformers")


class _Copier:
    """Makes plain data of records, and counts a shared part each time that it is reached."""

    def __init__(self) -> None:
        self._values = 0
        self._characters = 0

    def mapping(self, entries: dict[str, Any], depth: int) -> dict[str, Any]:
        if any(len(key) > _LONGEST_KEY for key in entries):
            raise ConfigError(f"has a key of more than {_LONGEST_KEY} characters")
        self._count(characters=sum(map(len, entries)))
        return {key: self._plain(value, depth + 1) for key, value in entries.items()}

    def _plain(self, value: Any, depth: int) -> Any:
        if depth > limits.NESTING:
            raise ConfigError(f"nests more than {limits.NESTING} levels deep, or holds itself")
        self._count(values=1, characters=len(value) if isinstance(value, str) else 0)
        if _is_scalar(value):
            return value
        if isinstance(value, list):
            return [self._plain(item, depth + 1) for item in value]
        if not isinstance(value, Record):
            return Unreadable("it is a class, bytes or a huge number")
        self._count(values=len(value.entries) // 2)
        if value.maker in _DICTS:
            return self.mapping(_entries(value), depth)
        if isinstance(value.state, Record):
            self._count(values=len(value.state.entries) // 2)
            attributes = _attributes(value).items()
            return self.mapping({k: v for k, v in attributes if not k.startswith("_")}, depth)
        return self._plain_call(value, depth)

    def _plain_call(self, record: Record, depth: int) -> Any:
        """An enum as its value, or a set as a list."""
        match record.maker, record.arguments:
            case Name(module, "set" | "frozenset"), [list() as items] if module in _BUILTINS:
                return self._plain(items, depth + 1)
            case Name(module, "getattr"), [Name(), str() as member] if module in _BUILTINS:
                # Python 3.11 at first pickled an enum by the name of its member.
                return self._plain(member, depth + 1).lower()
            case Name(_, name), [str() as value] if name[:1].isupper():
                return self._plain(value, depth + 1)
        return Unreadable("it is an object that only running the pickle would make")

    def _count(self, values: int = 0, characters: int = 0) -> None:
        self._values += values
        self._characters += characters
        if self._values > limits.VALUES or self._characters > limits.CONFIG_BYTES:
            raise ConfigError(
                f"has more than {limits.VALUES:,} values or {limits.CONFIG_BYTES:,} characters, "
                "once its shared parts are written out. Is it the right file?"
            )
