"""Parses the usage object of each provider API, for both the model clients and the model proxy.

`genai_prices.extract_usage` is not used: it rejects the partial usage of an interrupted stream, and its import is too
slow for local models, which need no price data.
"""

from collections.abc import Mapping
from typing import Any

from refuto.models.completion_types import TokenCounts


def parse_messages_usage(usage: Mapping[str, Any], *, strict: bool = False) -> TokenCounts:
    """Parse `usage` of Anthropic's Messages API, whose `input_tokens` excludes cache reads and writes.

    Raises:
        ValueError: `strict` is true, and `input_tokens` or `output_tokens` is missing.
    """
    cache_read = _get_count(usage, "cache_read_input_tokens")
    cache_write = _get_count(usage, "cache_creation_input_tokens")
    return TokenCounts(
        input=_get_count(usage, "input_tokens", required=strict) + cache_read + cache_write,
        output=_get_count(usage, "output_tokens", required=strict),
        cache_read=cache_read,
        cache_write=cache_write,
    )


def parse_responses_usage(usage: Mapping[str, Any], *, strict: bool = False) -> TokenCounts:
    """Parse `usage` of OpenAI's Responses API.

    Raises:
        ValueError: `strict` is true, and `input_tokens` or `output_tokens` is missing.
    """
    input_details = usage.get("input_tokens_details") or {}
    return TokenCounts(
        input=_get_count(usage, "input_tokens", required=strict),
        output=_get_count(usage, "output_tokens", required=strict),
        cache_read=_get_count(input_details, "cached_tokens"),
        cache_write=_get_count(input_details, "cache_write_tokens"),
    )


def parse_chat_usage(usage: Mapping[str, Any]) -> TokenCounts:
    """Parse `usage` of the Chat Completions API."""
    return TokenCounts(
        input=_get_count(usage, "prompt_tokens"),
        output=_get_count(usage, "completion_tokens"),
        cache_read=_get_count(usage.get("prompt_tokens_details") or {}, "cached_tokens"),
    )


def parse_gemini_usage(usage: Mapping[str, Any]) -> TokenCounts:
    """Parse `usageMetadata` of the Gemini API, whose `candidatesTokenCount` excludes reasoning tokens."""
    return TokenCounts(
        input=_get_count(usage, "promptTokenCount"),
        output=_get_count(usage, "candidatesTokenCount") + _get_count(usage, "thoughtsTokenCount"),
        cache_read=_get_count(usage, "cachedContentTokenCount"),
    )


def _get_count(usage: Mapping[str, Any], key: str, *, required: bool = False) -> int:
    if required and usage.get(key) is None:
        raise ValueError(f"The usage object has no value for the required key {key!r}.")
    return int(usage.get(key) or 0)
