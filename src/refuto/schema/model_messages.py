"""Provider-independent chat messages."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Media:
    """An image or an audio clip."""

    data: bytes
    media_type: str


class SharedPrefixEnd(str):
    """A text part that ends a prefix which other conversations share, so that providers can cache that prefix."""

    __slots__ = ()


MessagePart = str | Media


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation."""

    role: Literal["user", "assistant"]
    parts: tuple[MessagePart, ...]
