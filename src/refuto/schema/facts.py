"""Typed access to the JSON mappings that `Evidence.facts` and `Run.facts` store."""

from collections.abc import Mapping
from functools import cache
from typing import Self

from pydantic import ConfigDict, JsonValue

from refuto.schema.base_models import FrozenModel


class Facts(FrozenModel):
    """Base class of the models that are stored as a `facts` mapping.

    A field's alias, or its name if it has none, is its stored key and must not change. Parsing ignores undeclared
    keys, so a model with few fields reads a large mapping without validating the rest.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    @classmethod
    def parse(cls, stored: Mapping[str, JsonValue]) -> Self:
        """Validate the `stored` mapping as this model."""
        return cls.model_validate(stored)

    @classmethod
    def parse_if_present(cls, stored: Mapping[str, JsonValue]) -> Self | None:
        """Validate `stored` as this model, or return None if it lacks the key of a required field."""
        return cls.parse(stored) if stored.keys() >= _get_required_keys(cls) else None

    def to_json(self) -> dict[str, JsonValue]:
        """Return the mapping to store. Fields that are unset or None are omitted."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)


class CheckSummary(FrozenModel):
    """The fields of a deterministic check's result that reports display."""

    id: str
    passed: bool
    detail: str


class RunDisplayFacts(Facts):
    """The keys of `Run.facts` that reports display for any subject."""

    checks: tuple[CheckSummary, ...] = ()
    notes: tuple[str, ...] = ()


@cache
def _get_required_keys(model: type[Facts]) -> frozenset[str]:
    return frozenset(field.alias or name for name, field in model.model_fields.items() if field.is_required())
