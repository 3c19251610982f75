"""Reads a config with its tool's reader, and holds the reader to account."""

import warnings

from lingsched.config.tools import accounting, config_files
from lingsched.config.tools.source import Source
from lingsched.config.tools.tool import Tool
from lingsched.errors import ConfigError
from lingsched.hyperparams import checking
from lingsched.optim.section import Optimizer
from lingsched.plan import Conversion, Plan
from lingsched.schedule import Constant


def read(tool: Tool, source: Source, plan: Plan.Params) -> Conversion:
    """Fills in `plan` from a config of `tool`, and warns of what is left out.

    Raises:
        ConfigError: The rate cannot be known. The path is that of the config's key.
    """
    config_files.require_none(source)
    tool.read_rate(source, plan)
    account = source.account
    asked_for_rate = set(account.asked)
    _read_optimizer(tool, source, plan)
    accounting.refuse_unread(source.peek(), account, asked_for_rate, tool.name)
    for sentence in account.left_out:
        warnings.warn(sentence, stacklevel=2)
    return Conversion(
        tool=tool.name,
        checked_against=tool.checked_against,
        assumed=tuple(account.assumed),
        left_out=tuple(account.left_out),
    )


def _read_optimizer(tool: Tool, source: Source, plan: Plan.Params) -> None:
    """Sets the plan's optimizer if it can. The rate is worth having without it."""
    if tool.read_optimizer is None:
        return
    schedules_before = dict(plan.schedules)
    assumed_before = list(source.account.assumed)
    try:
        section = tool.read_optimizer(source, plan)
        if section is not None:
            params = checking.checked_copy(checking.from_plain(section, Optimizer.Params))
            # Only for its errors, which depend on no more of the schedules than their names.
            Optimizer(params, dict.fromkeys(plan.schedules, Constant.Params().Instantiate()))
            plan.optimizer = params
    except ConfigError as error:
        plan.schedules = schedules_before
        source.account.assumed = assumed_before
        source.leave_out(f"The optimizer is left out: {error}")
