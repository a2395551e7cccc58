"""One piece of a conversation: trusted text, a model's reply, or evidence."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from refuto.models.model_limits import estimate_window_tokens
from refuto.models.prompt_templates import wrap_untrusted_text
from refuto.schema.evidence import Evidence
from refuto.schema.model_messages import Media, MessagePart

UNSUPPORTED_MEDIA_TEXT = "(You cannot be given this kind of content.)"
_OVERLAP_CHARACTERS = 100
_MAX_LISTED_TITLE_CHARACTERS = 80


@dataclass(frozen=True)
class HistoryEntry:
    """A piece of one message. A prompt contains all of an entry or none of it."""

    message_index: int
    """Even for a user message, and odd for a reply."""
    text: str
    """For evidence, the untrusted quotable text."""
    evidence: Evidence | None = None
    media: Media | None = None
    is_requestable: bool = False
    """Whether the model can request the evidence, so that a prompt may omit it."""
    required_index: int = -1
    """The index of the latest message that the model must not answer without seeing this entry, or -1."""
    excerpt_range: range | None = None
    """The character offsets in `text` that are sent, or None for all."""

    @cached_property
    def parts(self) -> tuple[MessagePart, ...]:
        if self.evidence is None:
            return (self.text,)
        if span := self.excerpt_range:
            heading = f"Characters {span.start + 1} to {span.stop} of {len(self.text)} follow."
            return heading, f"Evidence {self.evidence.id}\n{wrap_untrusted_text(self.text[span.start : span.stop])}"
        text = f"Evidence {self.evidence.id}\n{wrap_untrusted_text(self.text)}"
        return (text,) if self.evidence.is_text else (text, self.media or UNSUPPORTED_MEDIA_TEXT)

    @cached_property
    def token_count(self) -> int:
        return sum(map(estimate_window_tokens, self.parts))

    @property
    def has_image(self) -> bool:
        return bool(self.media and self.evidence and self.evidence.is_image)

    @property
    def listing_line(self) -> str:
        """The untrusted line that identifies the evidence when it is omitted. A title ends with its location."""
        assert self.evidence
        return f"{self.evidence.id}: {self.evidence.title[-_MAX_LISTED_TITLE_CHARACTERS:]}"

    def split_text(self, max_tokens: float) -> list["HistoryEntry"]:
        """Return overlapping excerpts of at most `max_tokens` each. Media and short texts are not split."""
        span = self.excerpt_range or range(len(self.text))
        if self.token_count <= max_tokens or self.media or len(span) <= 3 * _OVERLAP_CHARACTERS:
            return [self]
        step = max(_OVERLAP_CHARACTERS, math.ceil(len(span) / (self.token_count // max_tokens + 2)))
        return [
            excerpt
            for start in range(span.start, span.stop - _OVERLAP_CHARACTERS, step)
            for excerpt in replace(
                self, excerpt_range=range(start, min(span.stop, start + step + _OVERLAP_CHARACTERS))
            ).split_text(max_tokens)
        ]
