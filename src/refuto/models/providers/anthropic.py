"""The client for Anthropic's Messages API."""

from collections.abc import Set

import anthropic
import httpx2

from refuto.models.completion_types import Completion, CompletionRequest, StopReason
from refuto.models.endpoint import Endpoint
from refuto.models.providers.base import (
    ProviderClient,
    build_system_prompt,
    convert_sdk_errors,
    decode_response,
    encode_base64,
    encode_request,
    remove_unset_fields,
)
from refuto.models.response_events import JsonObject
from refuto.models.token_usage import parse_messages_usage
from refuto.schema.model_messages import MessagePart, SharedPrefixEnd

_STOP_REASONS: dict[str, StopReason] = {
    "max_tokens": "cut",
    "model_context_window_exceeded": "window_filled",
    "schema_enforcement_failed": "schema_failed",
    "refusal": "refused",
}
_CACHE_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


class AnthropicClient(ProviderClient):
    """Calls the Messages API, with explicit prompt cache breakpoints."""

    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        self._sdk = anthropic.AsyncAnthropic(
            api_key=endpoint.api_key, base_url=endpoint.url, http_client=http, max_retries=0, timeout=http.timeout
        )

    async def create_completion(self, request: CompletionRequest, disabled_features: Set[str]) -> Completion:
        body = encode_request(build_body(request, disabled_features) | {"stream": "stream" not in disabled_features})
        with convert_sdk_errors(anthropic):
            content = await self._sdk.post("/v1/messages", cast_to=bytes, content=body)
        return decode_response(content, parse_completion)


def build_body(request: CompletionRequest, disabled_features: Set[str]) -> JsonObject:
    schema = request.schema.anthropic if request.schema and "schema" not in disabled_features else None
    system = build_system_prompt(request, is_schema_enforced=schema is not None)
    turns: list[JsonObject] = [
        {"role": message.role, "content": [_convert_part(part) for part in message.parts]}
        for message in request.messages
    ]
    # The last user turn's breakpoint writes the prompt cache. The previous one reads the preceding call's entry.
    for turn in [turn for turn in turns if turn["role"] == "user"][-2:]:
        turn["content"][-1] |= _CACHE_BREAKPOINT
    output_config: JsonObject = {"format": {"type": "json_schema", "schema": schema}} if schema else {}
    if request.spec.effort:
        output_config["effort"] = request.spec.effort
    return {
        "model": request.spec.name,
        "max_tokens": request.max_tokens,
        "system": [_convert_part(system) | _CACHE_BREAKPOINT] if system else None,
        "messages": turns,
        "output_config": output_config or None,
        "temperature": request.spec.temperature,
    }


def _convert_part(part: MessagePart) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part, **(_CACHE_BREAKPOINT if isinstance(part, SharedPrefixEnd) else {})}
    return {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": encode_base64(part)}}


def parse_completion(events: list[JsonObject]) -> Completion | None:
    message = _accumulate_message(events)
    if not (stop_reason := message.get("stop_reason")):
        return None
    # The answer is the last text block. Earlier ones are commentary between thinking blocks.
    texts = [block["text"] for block in message["content"] if block["type"] == "text"]
    text = next((text for text in reversed(texts) if text.strip()), "")
    if stop_reason == "refusal" and (details := message.get("stop_details")):
        category = details.get("category") and f"Category: {details['category']}."
        text = " ".join(filter(None, [category, details.get("explanation"), text]))
    tokens = parse_messages_usage(usage, strict=True) if (usage := message.get("usage")) else None
    return Completion(text, _STOP_REASONS.get(stop_reason, "done"), tokens)


def _accumulate_message(events: list[JsonObject]) -> JsonObject:
    """Return the message that `events` stream, with only its text blocks."""
    if "content" in events[0]:
        return {**events[0], "stop_reason": events[0].get("stop_reason") or "end_turn"}
    message: JsonObject = {}
    usage: JsonObject = {}
    chunks_by_index: dict[int, list[str]] = {}
    for event in events:
        if event["type"] == "message_start":
            usage = event["message"].get("usage") or {}
        elif event["type"] == "message_delta":
            message |= event["delta"]
            usage |= remove_unset_fields(event.get("usage") or {})
        elif "text" in (block := event.get("content_block") or event.get("delta") or {}):
            chunks_by_index.setdefault(event["index"], []).append(block["text"])
    content = [{"type": "text", "text": "".join(chunks)} for chunks in chunks_by_index.values()]
    return {**message, "content": content, "usage": usage}
