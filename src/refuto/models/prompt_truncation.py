"""Detects that a server truncated a prompt to fit its context window, which Ollama does without an error.

The only evidence is the reported input token count, and the tokenizer is unknown. A suspicious count is therefore
verified with a probe: the same request with a longer first message. If the count does not change, the server did not
pass that whole message to the model.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from refuto.models.completion_types import Completion, CompletionRequest, TokenCounts
from refuto.schema.model_messages import MessagePart

_TOKEN_PATTERN = re.compile(
    r"[!-/:-@\[-`{-~]?[A-Za-z]{1,12}|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,4}|[\x80-\u2e7f]{1,4}|[^\x00-\u2e7f]{1,2}"
)
"""Matches text that a tokenizer encodes as one token or more, so the number of matches is a low estimate."""
_MIN_TRUNCATED_TOKENS = 1024
"""Ollama keeps at least half of the context window, and its smallest default window has 2,048 tokens."""
_MIN_CREDIBLE_TOKENS = 256
_SPECIAL_TOKEN_TOLERANCE = 4
_OLLAMA_FINGERPRINT = "fp_ollama"
_PROBE_PADDING = "Reply with one word. " * 4


def is_truncation_suspected(request: CompletionRequest, completion: Completion) -> bool:
    """Return whether the input token count of `completion` must be verified with a probe."""
    if completion.tokens is None:
        return False
    if completion.server_fingerprint == _OLLAMA_FINGERPRINT and len(request.messages) > 1:
        return True  # Ollama drops whole messages, which can be too small a part of the prompt to show in the count.
    reported_tokens = completion.tokens.input
    if _is_placeholder_count(request, reported_tokens):
        return False
    margin = 2 if _is_near_multiple(reported_tokens, 1024) else 1
    return reported_tokens < margin * _estimate_min_tokens(request.parts)


def build_probe_request(request: CompletionRequest) -> CompletionRequest:
    first_message, *later_messages = request.messages
    padded_message = replace(first_message, parts=(*first_message.parts, _PROBE_PADDING))
    return replace(request, messages=(padded_message, *later_messages), max_tokens=1)


def is_window_filled(request: CompletionRequest, tokens: TokenCounts) -> bool:
    """Return whether a truncated reply was stopped by the context window, and not by an output token limit."""
    return tokens.output < request.max_tokens and _is_near_multiple(tokens.input + tokens.output, 256)


def _is_placeholder_count(request: CompletionRequest, reported_tokens: int) -> bool:
    """Return whether the count is too low to result from truncation, which keeps the system prompt and last message."""
    if reported_tokens < _MIN_CREDIBLE_TOKENS:
        return True
    kept_parts = [request.system, *request.messages[-1].parts]
    return reported_tokens < _MIN_TRUNCATED_TOKENS and reported_tokens < _estimate_min_tokens(kept_parts)


def _estimate_min_tokens(parts: Iterable[MessagePart]) -> int:
    return sum(_TOKEN_PATTERN.subn("", part)[1] for part in parts if isinstance(part, str))


def _is_near_multiple(token_count: int, unit: int) -> bool:
    """Return whether `token_count` could be the size of a context window that is a multiple of `unit`."""
    return token_count > unit // 2 and min(token_count % unit, -token_count % unit) <= _SPECIAL_TOKEN_TOLERANCE
