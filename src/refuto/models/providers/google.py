"""The client for Google's Gemini API."""

import os
from collections.abc import Iterator, Set
from contextlib import contextmanager

import httpx2
from google import genai
from google.genai import errors, types

from refuto.models.completion_types import Completion, CompletionRequest
from refuto.models.endpoint import Endpoint
from refuto.models.provider_errors import ProviderCallError
from refuto.models.providers.base import MALFORMED_RESPONSE_ERRORS, ProviderClient, build_system_prompt, decode_response
from refuto.models.response_events import JsonObject, find_event_error
from refuto.models.token_usage import parse_gemini_usage
from refuto.schema.model_messages import Message, MessagePart
from refuto.utilities.text_formatting import replace_surrogates

_COMPLETED_FINISH_REASONS = ("STOP", "MALFORMED_RESPONSE", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL")
"""Finish reasons for which the text is passed on to validation. A malformed reply fails it and is requested again."""


class GoogleClient(ProviderClient):
    """Calls the Gemini API. Its prompt cache is implicit, and requires only a shared prefix."""

    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        # The SDK's default version is v1, which lacks the preview models and the `-latest` aliases.
        api_version = None if os.environ.get("GOOGLE_GENAI_API_VERSION") else "v1beta"
        options = create_http_options(endpoint, http, api_version)
        self._sdk = genai.Client(api_key=endpoint.api_key, vertexai=False, http_options=options)

    async def create_completion(self, request: CompletionRequest, disabled_features: Set[str]) -> Completion:
        contents: list[types.ContentUnionDict] = [convert_message(message) for message in request.messages]
        models, config = self._sdk.aio.models, build_config(request, disabled_features)
        with convert_google_errors():
            if "stream" in disabled_features:
                chunks = [await models.generate_content(model=request.spec.name, contents=contents, config=config)]
            else:
                stream = await models.generate_content_stream(model=request.spec.name, contents=contents, config=config)
                chunks = [chunk async for chunk in stream]
        return decode_chunks(chunks)


def create_http_options(
    endpoint: Endpoint, http: httpx2.AsyncClient, api_version: str | None = None
) -> types.HttpOptions:
    """Return the options with which the SDK uses `http`, and make `http` raise for an error status."""
    http.event_hooks["response"].append(_raise_for_status)
    return types.HttpOptions(base_url=endpoint.url, api_version=api_version, httpx_async_client=http)


@contextmanager
def convert_google_errors() -> Iterator[None]:
    """Convert the SDK's exceptions to `ProviderCallError`."""
    try:
        yield
    except errors.APIError as error:  # The SDK read an error event from a stream.
        raise ProviderCallError.from_error_object(find_event_error(error.details)) from None
    except MALFORMED_RESPONSE_ERRORS as error:
        if type(error) is ValueError:  # The SDK validates the model name locally.
            raise ProviderCallError(str(error), 400) from None
        raise ProviderCallError(f"the response is not a complete reply of a model: {error}") from None


def decode_chunks(chunks: list[types.GenerateContentResponse]) -> Completion:
    fields = {"candidates", "prompt_feedback", "usage_metadata"}
    events = [chunk.model_dump(mode="json", by_alias=True, exclude_none=True, include=fields) for chunk in chunks]
    return decode_response(events, _parse_completion)


async def _raise_for_status(response: httpx2.Response) -> None:
    """Raise for an error status before the SDK does, because the SDK fails on error pages that are not UTF-8."""
    if response.status_code != 200:
        raise ProviderCallError.from_response(response)


def build_config(request: CompletionRequest, disabled_features: Set[str]) -> types.GenerateContentConfig:
    schema = request.schema.google if request.schema and "schema" not in disabled_features else None
    effort = request.spec.effort
    system = build_system_prompt(request, is_schema_enforced=schema is not None)
    return types.GenerateContentConfig(
        system_instruction=replace_surrogates(system) or None,
        response_mime_type="application/json" if request.schema else None,
        response_json_schema=schema,
        max_output_tokens=request.max_tokens,
        temperature=request.spec.temperature,
        thinking_config=types.ThinkingConfig(thinking_level=types.ThinkingLevel(effort)) if effort else None,
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
        automatic_continuation=False,  # It would send paid requests that the call log does not record.
    )


def convert_message(message: Message) -> types.Content:
    return types.Content(
        role="user" if message.role == "user" else "model", parts=[_convert_part(part) for part in message.parts]
    )


def _convert_part(part: MessagePart) -> types.Part:
    if isinstance(part, str):
        return types.Part(text=replace_surrogates(part))
    return types.Part.from_bytes(data=part.data, mime_type=part.media_type)


def _parse_completion(events: list[JsonObject]) -> Completion | None:
    usage = next((event["usageMetadata"] for event in reversed(events) if event.get("usageMetadata")), None)
    tokens = parse_gemini_usage(usage) if usage else None
    if block_reason := events[0].get("promptFeedback", {}).get("blockReason"):
        return Completion(str(block_reason), "refused", tokens)
    candidates = [event["candidates"][0] for event in events if event.get("candidates")]
    parts = [part for candidate in candidates for part in candidate.get("content", {}).get("parts", [])]
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    finish_reason = next((reason for item in reversed(candidates) if (reason := item.get("finishReason"))), None)
    if finish_reason is None:
        return None
    if finish_reason in ("MAX_TOKENS", "CONTINUATION"):
        return Completion(text, "cut", tokens)
    if finish_reason in _COMPLETED_FINISH_REASONS:
        return Completion(text, "done", tokens)
    return Completion(str(finish_reason), "refused", tokens)
