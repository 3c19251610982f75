"""Lingvo's hierarchical Params, with typed and validated fields."""

from lingsched.hyperparams.fields import field, required
from lingsched.hyperparams.params import (
    CopyFieldsSubsetTo,
    CopyFieldsTo,
    InstantiableParams,
    Params,
    TypedParams,
)

__all__ = [
    "CopyFieldsSubsetTo",
    "CopyFieldsTo",
    "InstantiableParams",
    "Params",
    "TypedParams",
    "field",
    "required",
]
