"""Provider-independent request, response and error types of one model call."""

import hashlib
from dataclasses import dataclass
from typing import Literal

from refuto.models.endpoint import Endpoint
from refuto.models.reply_schema import ReplySchema
from refuto.schema.model_messages import Media, Message, MessagePart
from refuto.schema.model_spec import ModelSpec


@dataclass(frozen=True, slots=True)
class CompletionRequest:
    """All parameters of one model call."""

    spec: ModelSpec
    system: str
    messages: tuple[Message, ...]
    schema: ReplySchema | None
    """The reply's schema, or None to request free text."""
    sample_index: int
    max_tokens: int

    @property
    def parts(self) -> list[MessagePart]:
        """The system prompt and the parts of all messages, in order."""
        return [self.system, *(part for message in self.messages for part in message.parts)]

    def compute_cache_key(self, endpoint: Endpoint) -> str:
        """Return the SHA-256 of the request and `endpoint`. Components are length-prefixed to prevent collisions."""
        spec = self.spec
        options = (spec.provider, endpoint.url, endpoint.query, spec.name, spec.temperature, spec.effort)
        components: list[str | bytes] = [repr((*options, self.sample_index, self.max_tokens)), self.system]
        components.append(self.schema.instruction.text if self.schema else "")
        for message in self.messages:
            components.append(f"{message.role} {len(message.parts)}")
            for part in message.parts:
                components += (part.media_type, part.data) if isinstance(part, Media) else ("", part)
        hasher = hashlib.sha256()
        for component in components:
            data = component.encode(errors="surrogatepass") if isinstance(component, str) else component
            hasher.update(b"%d:" % len(data))
            hasher.update(data)
        return hasher.hexdigest()


@dataclass(frozen=True, slots=True)
class TokenCounts:
    """The token counts that a provider reported for one call."""

    input: int
    """Input tokens, including those read from or written to the prompt cache."""
    output: int
    """Output tokens, including reasoning tokens."""
    cache_read: int = 0
    cache_write: int = 0


StopReason = Literal["done", "cut", "refused", "window_filled", "prompt_truncated", "schema_failed"]
"""`cut` is the output token limit, and `window_filled` the context window. Only the text of `done` is a reply."""


@dataclass(frozen=True, slots=True)
class Completion:
    """A model's reply, not yet validated."""

    text: str
    """The reply text, excluding reasoning. For a refusal, the model's message or the provider's reason."""
    stop_reason: StopReason
    tokens: TokenCounts | None
    """None if the server reported no usage."""
    server_fingerprint: str = ""
    """The `system_fingerprint` of a Chat Completions server."""
    is_batched: bool = False
    """Whether the reply came from a batch API."""
