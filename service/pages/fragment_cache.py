"""Reuses the HTML of table rows. Most rows of a list are unchanged when it is reloaded, or when it polls."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel

T = TypeVar("T")


@dataclass(frozen=True)
class _MacroCall:
    macro: Callable[..., Any]
    model_json: str
    arguments: tuple[Hashable, ...]
    model: BaseModel = field(compare=False)


def render_cached(macro: Callable[..., T], model: BaseModel, *arguments: Hashable) -> T:
    """Return `macro(model, *arguments)`. `macro` is a function or a Jinja macro that uses only its arguments.

    The key contains all the data that the macro can read, so an entry is never stale and never another user's.
    """
    fragment: T = _call_macro(_MacroCall(macro, model.model_dump_json(), arguments, model))
    return fragment


@lru_cache(maxsize=2000)
def _call_macro(call: _MacroCall) -> Any:
    return call.macro(call.model, *call.arguments)
