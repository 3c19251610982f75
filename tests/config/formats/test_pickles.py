"""`training_args.bin`, and pickles that only look like one."""

import io
import pickle
import random
import sys
import zipfile
from argparse import Namespace
from collections import OrderedDict

import pytest

import lingsched
from lingsched import limits
from lingsched.config.formats import pickles
from lingsched.errors import ConfigError
from lingsched.plan.file_format.unresolved import Unreadable

ARGUMENTS = {"learning_rate": 0.5, "lr_scheduler_type": "cosine", "per_device_train_batch_size": 8}


def dumped(value):
    """The opcodes that make a value."""
    return pickle.dumps(value, protocol=2)[2:-1]


def instance(module, name, attributes, **opcodes):
    """The opcodes for an object. Further attributes are given as opcodes themselves."""
    more = b"".join(dumped(key) + value + b"s" for key, value in opcodes.items())
    return f"c{module}\n{name}\n".encode() + b")\x81" + dumped(attributes) + more + b"b"


def arguments(module="transformers.training_args", more=None, **opcodes):
    created = instance(module, "TrainingArguments", ARGUMENTS | (more or {}), **opcodes)
    return b"\x80\x02" + created + b"."


def zipped(content, name="archive/data.pkl", method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def parse(content):
    return pickles.parse(content, "args.bin")


@pytest.mark.parametrize(
    "options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 5}]
)
def test_real_training_arguments_are_read(tmp_path, options):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    args = transformers.TrainingArguments(
        str(tmp_path),
        learning_rate=1e-3,
        lr_scheduler_type="cosine_with_min_lr",
        lr_scheduler_kwargs={"min_lr": 2e-4},
        warmup_steps=10,
        max_steps=110,
        use_cpu=True,
    )
    path = tmp_path / "training_args.bin"
    torch.save(args, path, **options)
    data = parse(path.read_bytes()).data
    assert data["optim"] == args.optim.value
    assert data["accelerator_config"]["even_batches"] is True
    assert [key for key in data if key.startswith("_") or key == "distributed_state"] == ["_n_gpu"]
    assert data["world_size"] == 1
    rate = lingsched.load(path).Instantiate()["learning_rate"]
    assert rate([5, 10, 60]).tolist() == pytest.approx([5e-4, 1e-3, 6e-4])


def test_the_error_for_a_checkpoint_describes_it(tmp_path):
    torch = pytest.importorskip("torch")
    path = tmp_path / "model.bin"
    for width, message in [(2, "a dict that begins with 'weight', 'bias'"), (1000, "weights")]:
        torch.save(torch.nn.Linear(width, width).state_dict(), path)
        with pytest.raises(ConfigError, match=message):
            lingsched.load(path)


def test_nothing_is_imported_or_run(tmp_path):
    folder = tmp_path / "created"
    call = b"cos\nmkdir\n" + dumped((str(folder),)) + b"R"
    data = parse(arguments("this", hook=call)).data
    assert isinstance(data["hook"], Unreadable)
    assert not folder.exists()
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "enum",
    [
        b"cm\nSchedulerType\n" + dumped(("linear",)) + b"R",
        b"c__builtin__\ngetattr\ncm\nSchedulerType\n" + dumped("LINEAR") + b"\x86R",
    ],
)
def test_an_enum_becomes_its_value(enum):
    assert parse(arguments(lr_scheduler_type=enum)).data["lr_scheduler_type"] == "linear"


def test_the_embedded_deepspeed_config_replaces_its_path():
    config = {"scheduler": {"type": "WarmupLR"}}
    wrapper = instance("m", "HfTrainerDeepSpeedConfig", {"config": config})
    data = parse(arguments(more={"deepspeed": "ds.json"}, hf_deepspeed_config=wrapper)).data
    assert data == ARGUMENTS | {"deepspeed": config}


@pytest.mark.parametrize(
    ("module", "more", "tool"),
    [
        ("trl.trainer.sft_config", {}, "TRL"),
        ("llamafactory.hparams.training_args", {}, "LLaMA-Factory"),
        ("swift.trainers.arguments", {}, "ms-swift"),
        ("axolotl.core.training_args", {}, "axolotl"),
        ("__main__", {}, "transformers"),
        ("__main__", {"cosine_min_lr_ratio": 0.1}, "axolotl"),
        ("swift.trainers.arguments", {"num_ppo_epochs": 4}, "TRL"),
    ],
)
def test_the_tool_is_detected_from_the_class(module, more, tool):
    assert parse(zipped(arguments(module, more))).tool == tool


def test_an_unknown_rate_argument_of_a_subclass_is_an_error(tmp_path):
    path = tmp_path / "training_args.bin"
    path.write_bytes(arguments("__main__", {"max_steps": 10, "min_lr_ratio": 0.1}))
    with pytest.raises(ConfigError, match="min_lr_ratio may affect the learning rate"):
        lingsched.load(path)


@pytest.mark.parametrize(
    ("more", "processes", "steps"),
    [
        ({"_n_gpu": 4}, 1, 100),
        ({"_n_gpu": 1}, 8, 50),
        ({"parallelism_config": {"tp_size": 2}}, 8, 100),
        ({"accelerator_config": {"split_batches": True}}, 8, 400),
        ({"accelerator_config": {"gradient_accumulation_kwargs": {"num_steps": 8}}}, 1, 50),
    ],
)
def test_the_devices_and_the_accumulation_are_counted(tmp_path, more, processes, steps):
    state = instance("accelerate.state", "PartialState", {"num_processes": processes})
    path = tmp_path / "training_args.bin"
    path.write_bytes(arguments(more=more | {"num_train_epochs": 1}, distributed_state=state))
    plan = lingsched.load(path, ["run.examples_per_epoch=3200"]).Instantiate()
    assert plan.run.total_steps == steps
    assert not [text for text in plan.conversion.assumed if "one device" in text]


DOUBLING = b"Nq\x63" + b"h\x63\x86q\x63" * 60
REFUSED = {
    "another class": (b"\x80\x02" + instance("sklearn", "SVC", {}) + b".", "a 'sklearn.SVC'"),
    "a list": (pickle.dumps([1]), "a pickle of a list"),
    "another zip": (zipped(b"", "config.json"), "not one that torch.save wrote"),
    "bzip2": (zipped(arguments(), method=zipfile.ZIP_BZIP2), "not one that torch.save wrote"),
    "zip bomb": (zipped(bytes(20 * limits.CONFIG_BYTES)), "limit of 2 MiB"),
    "truncated zip": (zipped(arguments())[:-30], "truncated"),
    "truncated pickle": (arguments()[:-9], "truncated"),
    "deep": (arguments(x=b"N" + b"\x85" * 100_000), "levels of nesting"),
    "cycle": (arguments(x=b"]q\x63h\x63a"), "contains itself"),
    "shared lists": (arguments(x=DOUBLING), "Shared objects"),
    "shared text": (arguments(more={"x": ["a" * 10**6] * 1000}), "Shared objects"),
    "many values": (arguments(x=b"(" + b"N" * 10**6 + b"t"), "limit of 200,000 values"),
    "long key": (arguments(more={"a" * 1000: 1}), "characters in a key"),
    "memo index": (arguments(x=b"Nr\xff\xff\xff\xff"), "damaged"),
    "declared length": (arguments(x=b"\x8e" + (2**62).to_bytes(8, "little")), "damaged"),
    "declared bytearray": (arguments(x=b"\x96" + (2**40).to_bytes(8, "little")), "damaged"),
    "extension registry": (arguments(x=b"\x82\x01"), "the opcode EXT1"),
    "attributes on a dict": (arguments(x=b"}" + dumped({"keys": 1}) + b"b"), "damaged"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_file_and_the_cause(case):
    content, message = REFUSED[case]
    with pytest.raises(ConfigError, match=f"args.bin.*{message}"):
        parse(content)


def test_a_key_of_shared_tuples_is_never_hashed():
    assert parse(arguments(x=b"}" + DOUBLING + b"Ns")).data["x"] == {}


@pytest.mark.parametrize(
    "opcodes",
    [b"(" + DOUBLING + b"Nd", b"\x8f(" + DOUBLING + b"\x90", b"(" + DOUBLING + b"\x91"],
    ids=["DICT", "ADDITEMS", "FROZENSET"],
)
def test_no_other_opcode_hashes_shared_tuples(opcodes):
    assert parse(arguments(_private=opcodes)).data == ARGUMENTS


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_containers_become_plain_data(protocol):
    value = {"set": {1}, "frozen": frozenset([2]), "ordered": OrderedDict(a=(3, None)), 4: 5.0}
    content = pickle.dumps(Namespace(**ARGUMENTS, x=value), protocol)
    expected = {"set": [1], "frozen": [2], "ordered": {"a": [3, None]}, "4": 5.0}
    assert parse(content).data["x"] == expected


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_corrupt_pickles_raise_only_config_errors():
    rng = random.Random(0)
    whole = arguments(more={"nested": {"a": [1, (2.0, None)], "b": {3}}})
    for _ in range(3000):
        content = bytearray(rng.choice([whole, whole, zipped(whole)]))
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(4, len(content))] = rng.randrange(256)
        try:
            assert isinstance(parse(bytes(content)).data, dict)
        except ConfigError:
            continue
