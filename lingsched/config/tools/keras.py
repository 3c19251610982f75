"""A schedule in the format of `keras.optimizers.schedules.serialize`."""

from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.converters.keras import from_keras, require_builtin_class
from lingsched.errors import error_path
from lingsched.plan import Plan


def _recognizes(keys: Keys) -> bool:
    return {"class_name", "config"} <= keys


def _read_rate(source: Source, plan: Plan.Params) -> None:
    name = source.get("class_name", str)
    with error_path("class_name"):
        require_builtin_class(name, source.peek("module"), source.peek("registered_name"))
    # The converter itself refuses an argument that the class does not take.
    serialised = {"class_name": name, "config": source.get("config", dict)}
    with error_path("config"):
        plan.schedules["learning_rate"] = from_keras(serialised)


TOOL = Tool(
    name="Keras", checked_against="Keras 3.16", recognizes=_recognizes, read_rate=_read_rate
)
