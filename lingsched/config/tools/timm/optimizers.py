"""The optimizer in the arguments of timm's `train.py`."""

from typing import Any

from lingsched.config.tools.source import Source
from lingsched.converters.tables import Count, NonNegative
from lingsched.errors import brief
from lingsched.plan import Plan

# Its LAMB and LARS are not here: they clip, and skip the trust ratio, by rules of their own.
_OPTIMIZERS: dict[str, dict[str, Any]] = {
    "sgd": {"name": "sgd", "nesterov": True},
    "nesterov": {"name": "sgd", "nesterov": True},
    "momentum": {"name": "sgd"},
    "adam": {"name": "adam"},
    "adamw": {"name": "adamw"},
    "adadelta": {"name": "adadelta", "rho": 0.9},
    "rmsprop": {"name": "rmsprop"},
}
_NOT_DECAYED = ["bias", "(?i)norm", r"(^|/)bn\d*/", "gamma", "pos_embed", "cls_token"]


def read(source: Source, plan: Plan.Params) -> dict[str, Any]:
    """The plan's `optimizer` section."""
    opt = source.get("opt", str, default="sgd")
    if opt.lower() not in _OPTIMIZERS:
        raise source.error("opt", f"is {brief(opt)}, which is not converted")
    source.require_off("opt_kwargs", "gives the optimizer further arguments", off={})
    section = dict(_OPTIMIZERS[opt.lower()])
    name = section["name"]
    if name in ("sgd", "rmsprop"):
        section["momentum"] = source.get("momentum", NonNegative, default=0.9)
    if name != "sgd":
        section["epsilon"] = source.find("opt_eps", NonNegative)
    if name in ("adam", "adamw") and source.has("opt_betas"):
        section["beta1"], section["beta2"] = source.find("opt_betas", tuple[float, float])

    section["weight_decay"] = source.get("weight_decay", NonNegative, default=2e-5)
    if section["weight_decay"] and not source.find("bias_decay", bool):
        section["exclude"] = _NOT_DECAYED
        source.assume("the usual names for the weights that timm spares from decay by their shape")
    section["clip_norm"] = source.find("clip_grad", NonNegative)
    mode = source.find("clip_mode", str) or "norm"
    if section["clip_norm"] is not None and mode != "norm":
        section["clip_norm"] = None
        source.leave_out(f"clip_grad is left out, since clip_mode is {brief(mode)} and not norm.")
    section["accumulate"] = source.find("grad_accum_steps", Count) or None
    return {key: value for key, value in section.items() if value is not None}
