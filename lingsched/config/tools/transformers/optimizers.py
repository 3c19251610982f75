"""The optimizer that the Trainer builds from its arguments."""

import re
from typing import Any

from lingsched.config.tools import accounting
from lingsched.config.tools.source import Source
from lingsched.converters.tables import NonNegative
from lingsched.errors import InvalidValueError, brief, under
from lingsched.hyperparams import checking

# One pattern, since a plan warns of each that matches nothing. Its end is for the `ln_1` of GPT-2,
# the `word_embeddings_ln` of others and the like.
SPARED = r"(?i)bias|norm|(^|[./_])ln(_\w+|\d*)[./]"
"""The paths of the weights that the Trainer does not decay."""

_PLAIN_ADAMW = re.compile(r"adamw(_hf|_torch(_fused|_xla|_npu_fused)?|_apex_fused)?")
_COMPACT_ADAMW = re.compile(
    r"(paged_|ao_|optimi_|flash_)?adamw(_torch|_bnb)?(_\d+bit|_fp8|_anyprecision)?"
)
_RMSPROP = ("rmsprop", "rmsprop_bnb", "rmsprop_bnb_8bit", "rmsprop_bnb_32bit")
# The weights' groups have a decay of their own, which overrides one in `optim_args`.
_OVERRIDDEN = "weight_decay"


def require_no_own_rate(source: Source, key: str, name: str) -> None:
    """Refuses an optimizer that changes the rate that the scheduler gives it."""
    if name.startswith("schedule_free"):
        raise source.error(
            key,
            f"is {name}, which has a warm-up of its own, and that is not converted. For the "
            f"scheduler's part alone, add --set source.{source.path(key)}=adamw_torch",
        )
    for argument in extra_arguments(source):
        if accounting.may_bear_on_rate(argument):
            raise source.error(
                "optim_args",
                f"has {argument}, which may bear on the rate, and that is not converted. "
                f"For the plan without it, add --set source.{source.path('optim_args')}=null",
            )


def extra_arguments(source: Source) -> dict[str, Any]:
    """`optim_args`, which is text such as `momentum=0.9,nesterov=true`, or a mapping."""
    written = source.find("optim_args", Any) or {}
    if isinstance(written, dict):
        return {str(name): value for name, value in written.items()}
    if not isinstance(written, str):
        with under(source.path("optim_args")):
            raise InvalidValueError("text such as momentum=0.9,nesterov=true", written)
    pairs = (pair.partition("=") for pair in written.replace(" ", "").split(","))
    return {name: value for name, _, value in pairs}


def settings(source: Source, key: str, name: str, beta2: float | None) -> dict[str, Any]:
    """The name and own fields of a plan's optimizer, for the Trainer's optimizer `name`.

    Args:
        source: The Trainer's arguments.
        key: The one that gave `name`.
        name: Such as `paged_adamw_32bit`.
        beta2: The trainer's default, if it is not the usual one.
    """
    if name == "sgd":
        return {"name": "sgd"} | _from_extra_arguments(source, momentum="momentum")
    if name in _RMSPROP:
        given = _from_extra_arguments(source, momentum="momentum", alpha="rho", eps="epsilon")
        return {"name": "rmsprop", "rho": 0.99} | given
    if not _PLAIN_ADAMW.fullmatch(name):
        if not _COMPACT_ADAMW.fullmatch(name):
            raise source.error(key, f"is {brief(name)}, which is not converted")
        source.assume(f"plain AdamW for {name}")
    if beta2 is not None:
        source.get("adam_beta2", NonNegative, beta2)
    given_beta2 = source.find("adam_beta2", NonNegative)
    return {
        "name": "adamw",
        "beta1": source.find("adam_beta1", NonNegative),
        "beta2": beta2 if given_beta2 is None else given_beta2,
        "epsilon": source.find("adam_epsilon", NonNegative),
    }


def decay(source: Source, weight_decay: float) -> dict[str, Any]:
    """The fields of a plan's optimizer that decay all weights but biases and those of norms."""
    if not weight_decay:
        return {}
    source.assume("no decay for biases and norms, found by name (the Trainer also goes by type)")
    return {"weight_decay": weight_decay, "exclude": [SPARED]}


def leave_out_freezing(source: Source, setting: str) -> None:
    """Warns of a setting that keeps some weights from being trained."""
    source.leave_out(
        f"{setting} is left out: the plan's optimizer trains all the weights that it is given. "
        "Freeze the others in your own code."
    )


def _from_extra_arguments(source: Source, **fields: str) -> dict[str, Any]:
    """Those of `optim_args` that are numbers, under the names of their `fields`; and `nesterov`."""
    given: dict[str, Any] = {}
    for name, value in extra_arguments(source).items():
        if name in fields:
            with under(source.path(f"optim_args.{name}")):
                given[fields[name]] = checking.conform(value, NonNegative, from_file=True)
        elif name == "nesterov":
            given[name] = str(value).lower() in ("true", "1", "yes")
        elif name != _OVERRIDDEN:
            raise source.error("optim_args", f"has {brief(name)}, which is not converted")
    return given
