"""`Tool`, which each reader defines, and the steps that read any tool's config."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from lingsched.config.tools.common import unread_keys
from lingsched.config.tools.common.source import Source
from lingsched.errors import ConfigError
from lingsched.hyperparams import checking
from lingsched.optim.section import Optimizer
from lingsched.plan import Conversion, Plan
from lingsched.plan.file_format.document import Syntax
from lingsched.schedule import Constant

Keys: TypeAlias = frozenset[str]
"""The names in a config's top two levels, such as `optimizer` and `optimizer.lr`."""


@dataclass(frozen=True)
class Tool:
    """A program whose config can be read as a plan.

    Attributes:
        name: The tool's official name. `--from` ignores case and hyphens.
        checked_against: The release or commit that the formulas and defaults come from.
        recognizes: Whether a config's keys are positive evidence that it is for this tool.
        read_rate: Fills in the plan's `learning_rate` and `run`. Any fields of `run` that the user
            has set are already there, and are treated as if the file had them.
        read_optimizer: Returns the plan's `optimizer` section as plain data, or None if the file
            has no optimizer. If it raises a `ConfigError`, the section is left out.
        built_on: The name of a tool whose keys this tool also has. If both recognise a file, this
            tool wins.
        includes: Top-level keys that may name another config file. If that file is found, its data
            replaces the name before anything is read.
        syntaxes: The syntaxes in which the tool is recognised. Any other needs `--from`.
    """

    name: str
    checked_against: str
    recognizes: Callable[[Keys], bool]
    read_rate: Callable[[Source, Plan.Params], None]
    read_optimizer: Callable[[Source, Plan.Params], dict[str, Any] | None] | None = None
    built_on: str | None = None
    includes: tuple[str, ...] = ()
    syntaxes: tuple[Syntax, ...] = ("yaml",)

    def read(self, source: Source, plan: Plan.Params) -> Conversion:
        """Fills in `plan` from a config of this tool, and warns of what is left out.

        Raises:
            ConfigError: The learning rate cannot be determined. The path is the config's key.
        """
        unread_keys.refuse_unread_config_file(source)
        self.read_rate(source, plan)
        report = source.report
        schedule_keys = set(report.looked_up)
        self._set_optimizer(source, plan)
        unread_keys.refuse_unread(source.peek(), report, schedule_keys, self.name)
        plan.unconverted = report.left_out
        for sentence in report.left_out:
            warnings.warn(f"The optimizer is left out: {sentence}", stacklevel=2)
        return Conversion(
            tool=self.name,
            checked_against=self.checked_against,
            assumed=tuple(report.assumed),
            left_out=tuple(report.left_out),
        )

    def _set_optimizer(self, source: Source, plan: Plan.Params) -> None:
        """Sets the plan's optimizer if all of it converts. The rate is useful without it."""
        if self.read_optimizer is None:
            return
        schedules_before = dict(plan.schedules)
        assumed_before = list(source.report.assumed)
        try:
            section = self.read_optimizer(source, plan)
            if section is not None:
                params = checking.checked_copy(checking.from_plain(section, Optimizer.Params))
                # Built only for validation, which needs the schedules' names and not their values.
                Optimizer(params, dict.fromkeys(plan.schedules, Constant.Params().Instantiate()))
                plan.optimizer = params
        except ConfigError as error:
            source.report.leave_out(error)
        if source.report.left_out:
            plan.Set(optimizer=None, schedules=schedules_before)
            source.report.assumed = assumed_before


def collect_keys(data: Mapping[Any, Any]) -> Keys:
    """Returns the keys in a config's top two levels, which `Tool.recognizes` takes."""
    keys = {str(name) for name in data}
    for name, value in data.items():
        if isinstance(value, Mapping):
            keys.update(f"{name}.{inner}" for inner in value)
    return frozenset(keys)
