"""The client for OpenAI's Responses API."""

import re
from collections.abc import Mapping, Set
from typing import ClassVar

import httpx2
import openai

from refuto.models.completion_types import Completion, CompletionRequest
from refuto.models.endpoint import Endpoint
from refuto.models.providers.base import (
    ProviderClient,
    build_data_url,
    build_system_prompt,
    convert_sdk_errors,
    decode_response,
    encode_request,
)
from refuto.models.response_events import JsonObject
from refuto.models.token_usage import parse_responses_usage
from refuto.schema.base_models import compute_sha256
from refuto.schema.model_messages import Message, MessagePart, SharedPrefixEnd


class OpenAIClient(ProviderClient):
    """Calls the Responses API, with response storage disabled."""

    optional_features: ClassVar[Mapping[str, str]] = {
        **ProviderClient.optional_features,
        "cache_breakpoint": r"prompt_cache_breakpoint",
    }

    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        self._url = f"{endpoint.url}/responses"
        self._sdk = openai.AsyncOpenAI(
            api_key=endpoint.api_key, base_url=endpoint.url, http_client=http, max_retries=0, timeout=http.timeout
        )

    async def create_completion(self, request: CompletionRequest, disabled_features: Set[str]) -> Completion:
        body = build_body(request, disabled_features) | {"stream": "stream" not in disabled_features}
        return decode_response(await post_request(self._sdk, self._url, body), parse_completion)


async def post_request(
    sdk: openai.AsyncOpenAI, url: str, body: JsonObject, options: openai.RequestOptions | None = None
) -> bytes:
    """Post `body` and return the response body. `url` is absolute, which saves the SDK from parsing it twice more."""
    with convert_sdk_errors(openai):
        return await sdk.post(url, cast_to=bytes, content=encode_request(body), options=options or {})


def build_body(request: CompletionRequest, disabled_features: Set[str]) -> JsonObject:
    schema = request.schema if "schema" not in disabled_features else None
    text_config = None
    if schema:
        schema_options = {"schema": schema.openai or schema.plain, "strict": schema.is_strict_compatible}
        text_config = {"format": {"type": "json_schema", "name": "reply", **schema_options}}
    has_breakpoints = _supports_breakpoints(request.spec.name) and "cache_breakpoint" not in disabled_features
    first_text = next((part for part in request.messages[0].parts if isinstance(part, str)), "")
    return {
        "model": request.spec.name,
        "instructions": build_system_prompt(request, is_schema_enforced=schema is not None) or None,
        "input": [_convert_message(message, has_breakpoints) for message in request.messages],
        "text": text_config,
        "max_output_tokens": max(16, request.max_tokens),
        "reasoning": {"effort": request.spec.effort} if request.spec.effort else None,
        "temperature": request.spec.temperature,
        "store": False,
        # Routes the samples and later turns of a conversation to the server that has cached its prefix.
        "prompt_cache_key": compute_sha256(request.system + first_text)[:32],
    }


def _supports_breakpoints(model_name: str) -> bool:
    """Return whether `model_name` is gpt-5.6 or later. Earlier models cache any prefix, and reject breakpoints."""
    version = re.match(r"gpt-(\d+)(?:\.(\d+))?", model_name)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (5, 6)


def _convert_message(message: Message, has_breakpoints: bool) -> JsonObject:
    if message.role == "assistant":
        return {"role": "assistant", "content": "\n\n".join(part for part in message.parts if isinstance(part, str))}
    return {"role": "user", "content": [_convert_part(part, has_breakpoints) for part in message.parts]}


def _convert_part(part: MessagePart, has_breakpoints: bool) -> JsonObject:
    if has_breakpoints and isinstance(part, SharedPrefixEnd):
        return {"type": "input_text", "text": part, "prompt_cache_breakpoint": {"mode": "explicit"}}
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": build_data_url(part), "detail": "auto"}


def parse_completion(events: list[JsonObject]) -> Completion | None:
    reply = next((event["response"] for event in reversed(events) if "response" in event), events[-1])
    if reply.get("status", "completed") not in ("completed", "incomplete"):
        return None
    # Some gateways omit the output from the final event.
    items = reply["output"] or [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    messages = [item for item in items if item["type"] == "message" and item.get("phase") != "commentary"]
    parts = [part for message in messages for part in message["content"]]
    text = "".join(part["text"] for part in parts if part["type"] == "output_text")
    tokens = parse_responses_usage(usage, strict=True) if (usage := reply.get("usage")) else None
    if refusals := [part["refusal"] for part in parts if part["type"] == "refusal"]:
        return Completion(" ".join(refusals), "refused", tokens)
    if reply.get("status") == "incomplete":
        is_filtered = (reply.get("incomplete_details") or {}).get("reason") == "content_filter"
        return Completion("content_filter", "refused", tokens) if is_filtered else Completion(text, "cut", tokens)
    return Completion(text, "done", tokens)
