"""The client for Chat Completions servers, such as llama-server, vLLM, Ollama and gateways."""

import re
from collections.abc import Mapping, Set
from functools import partial
from typing import ClassVar

import httpx2
import openai

from refuto.models.completion_types import Completion, CompletionRequest, StopReason
from refuto.models.endpoint import Endpoint
from refuto.models.providers.base import ProviderClient, build_data_url, build_system_prompt, decode_response
from refuto.models.providers.openai import post_request
from refuto.models.response_events import JsonObject
from refuto.models.token_usage import parse_chat_usage
from refuto.schema.model_messages import Message, MessagePart

_STOP_REASONS: dict[str, StopReason] = {"length": "cut", "content_filter": "refused"}
_THINK_BLOCK_PATTERN = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)
"""Reasoning that the server did not separate from the answer. It ends at the first closing tag."""


class _ThirdPartyClient(openai.AsyncOpenAI):
    """An SDK client that omits the organization, project and custom headers that the environment sets for OpenAI."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        return {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "refuto"}


class ChatCompletionsClient(ProviderClient):
    """Calls the Chat Completions API. The only API key that it sends is `REFUTO_COMPATIBLE_API_KEY`."""

    optional_features: ClassVar[Mapping[str, str]] = {
        **ProviderClient.optional_features,
        "seed": r"\bseed\b",
        # vLLM and others count `max_tokens` against the context window, and use the remainder if it is omitted.
        "max_tokens": r"max_(new_)?tokens|maximum context length.*(you requested|completion|output)",
    }

    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        self._url = f"{endpoint.url}/chat/completions"
        # Without `api_key`, the SDK would read OPENAI_API_KEY from the environment.
        self._sdk = _ThirdPartyClient(
            api_key="unused", base_url=endpoint.url, http_client=http, max_retries=0, timeout=http.timeout
        )
        authorization = f"Bearer {endpoint.api_key}" if endpoint.api_key else openai.omit
        self._options: openai.RequestOptions = {"headers": {"Authorization": authorization}}

    async def create_completion(self, request: CompletionRequest, disabled_features: Set[str]) -> Completion:
        content = await post_request(self._sdk, self._url, _build_body(request, disabled_features), self._options)
        return decode_response(content, partial(_parse_completion, has_end_marker=content.rstrip().endswith(b"[DONE]")))


def _build_body(request: CompletionRequest, disabled_features: Set[str]) -> JsonObject:
    # Some servers ignore the schema, and those that enforce it do not show it to the model.
    system = build_system_prompt(request, is_schema_enforced=False)
    response_format = None
    if request.schema and "schema" not in disabled_features:
        json_schema = {"name": "reply", "schema": request.schema.plain, "strict": request.schema.is_strict}
        response_format = {"type": "json_schema", "json_schema": json_schema}
    is_streamed = "stream" not in disabled_features
    return {
        "model": request.spec.name,
        "messages": [
            *([{"role": "system", "content": system}] if system else []),
            *map(_convert_message, request.messages),
        ],
        "response_format": response_format,
        "max_tokens": None if "max_tokens" in disabled_features else request.max_tokens,
        # Without a seed, a server with a fixed seed or a response cache returns the same reply for every sample.
        "seed": None if "seed" in disabled_features else request.sample_index,
        "reasoning_effort": request.spec.effort,
        "temperature": request.spec.temperature,
        "stream": is_streamed or None,
        "stream_options": {"include_usage": True} if is_streamed else None,
    }


def _convert_message(message: Message) -> JsonObject:
    texts = [part for part in message.parts if isinstance(part, str)]
    if len(texts) == len(message.parts):  # Text-only servers accept only a string as `content`.
        return {"role": message.role, "content": "\n\n".join(texts)}
    return {"role": message.role, "content": [_convert_part(part) for part in message.parts]}


def _convert_part(part: MessagePart) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": build_data_url(part)}}


def _parse_completion(events: list[JsonObject], *, has_end_marker: bool) -> Completion | None:
    choices = [event["choices"][0] for event in events if event.get("choices")]
    finish_reason = next((reason for choice in reversed(choices) if (reason := choice.get("finish_reason"))), "")
    if finish_reason == "error" or not (finish_reason or "message" in choices[-1] or has_end_marker):
        return None
    messages = [choice.get("delta") or choice.get("message") or {} for choice in choices]
    usage = next((event["usage"] for event in reversed(events) if event.get("usage")), None)
    tokens = parse_chat_usage(usage) if usage and usage.get("prompt_tokens") else None
    if refusal := "".join(str(message.get("refusal") or "") for message in messages):
        return Completion(refusal, "refused", tokens)
    text = _THINK_BLOCK_PATTERN.sub("", "".join(_get_text(message.get("content") or "") for message in messages))
    fingerprint = str(events[0].get("system_fingerprint") or "")
    return Completion(text, _STOP_REASONS.get(finish_reason, "done"), tokens, fingerprint)


def _get_text(content: str | list[JsonObject]) -> str:
    return content if isinstance(content, str) else "".join(part["text"] for part in content if part["type"] == "text")
