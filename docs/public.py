"""The modules that users may import. Each has a page in the API reference."""

import pkgutil

import lingsched

TOP_LEVEL = [info.name for info in pkgutil.iter_modules(lingsched.__path__, "lingsched.")]
PUBLIC_MODULES = [
    "lingsched",
    *(name for name in TOP_LEVEL if "._" not in name),
    "lingsched.adapters.deepspeed",
    "lingsched.adapters.keras",
    "lingsched.adapters.lightning",
    "lingsched.adapters.lingvo",
    "lingsched.adapters.torch",
    "lingsched.adapters.transformers",
    "lingsched.converters.mead",
    "lingsched_jax",
    "lingsched_jax.optimizers",
    "lingsched_jax.schedules",
]
