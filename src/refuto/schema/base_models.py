"""Base classes for the data that Refuto keeps and the data that users write."""

import hashlib

from pydantic import BaseModel, ConfigDict


class FrozenModel(BaseModel):
    """Data that Refuto writes. It never changes once made."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class InputModel(BaseModel):
    """Data that a person or a model writes. A misspelt key is an error, and field docstrings reach the schema."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        serialize_by_alias=True,
        defer_build=True,
    )


def compute_sha256(data: bytes | str) -> str:
    """The SHA-256 by which content is addressed."""
    return hashlib.sha256(data.encode(errors="replace") if isinstance(data, str) else data).hexdigest()
