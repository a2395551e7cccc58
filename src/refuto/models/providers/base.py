"""The interface of provider clients, and their shared encoding functions."""

import json
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import ClassVar

import httpx2

from refuto.models.completion_types import Completion, CompletionRequest
from refuto.models.endpoint import Endpoint
from refuto.models.provider_errors import ProviderCallError
from refuto.models.response_events import JsonObject, find_event_error, parse_events
from refuto.schema.model_messages import Media
from refuto.utilities.text_formatting import replace_surrogates

EventParser = Callable[[list[JsonObject]], Completion | None]
"""Converts the events of a response to a completion. Returns None if they lack the final event."""

MALFORMED_RESPONSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class ProviderClient(ABC):
    """Calls one provider's API through its official SDK. The caller handles retries, rate limits and the timeout."""

    optional_features: ClassVar[Mapping[str, str]] = {
        "schema": r"schema|grammar|response_format",
        "stream": r"\bstream",
    }
    """By name of optional feature, a regular expression that matches a server's rejection of that feature."""

    @abstractmethod
    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        """Create the SDK's client. This runs in a thread, because loading credentials can block."""

    @abstractmethod
    async def create_completion(self, request: CompletionRequest, disabled_features: Set[str]) -> Completion:
        """Send `request` once, omitting `disabled_features`. Raise `ProviderCallError` on any failure."""


def build_system_prompt(request: CompletionRequest, *, is_schema_enforced: bool) -> str:
    """Return the system prompt, followed by the reply schema unless the provider enforces the schema."""
    if request.schema is None or is_schema_enforced:
        return request.system
    return f"{request.system}\n\n{request.schema.instruction.text}".lstrip()


def encode_base64(media: Media) -> str:
    return b64encode(media.data).decode()


def build_data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{encode_base64(media)}"


def remove_unset_fields(body: JsonObject) -> JsonObject:
    return {name: value for name, value in body.items() if value is not None}


def encode_request(body: JsonObject) -> bytes:
    """Serialize `body` without its None fields. Posting bytes bypasses the SDKs' slow request transforms."""
    return json.dumps(remove_unset_fields(body), ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def sanitize_body(body: JsonObject) -> JsonObject:
    """Return `body` as `encode_request` would send it, for an SDK client that must serialize the body itself."""
    sanitized_body: JsonObject = json.loads(encode_request(body))
    return sanitized_body


@contextmanager
def convert_sdk_errors(sdk: ModuleType) -> Iterator[None]:
    """Convert the exceptions of `sdk`, which is `anthropic` or `openai`, to `ProviderCallError`."""
    try:
        yield
    except sdk.APIStatusError as error:
        if error.response.status_code == 200:  # The SDK read an error event from a stream.
            raise ProviderCallError.from_error_object(find_event_error(error.body)) from None
        raise ProviderCallError.from_response(error.response) from None
    except sdk.APIConnectionError as error:
        raise ProviderCallError.from_network_error(error.__cause__ or error) from None


def decode_response(response: bytes | list[JsonObject], parse: EventParser) -> Completion:
    """Parse a response body or its events. Raise `ProviderCallError` if it is an error, malformed or incomplete."""
    try:
        events = parse_events(response) if isinstance(response, bytes) else response
        if error := next(filter(None, map(find_event_error, events)), None):
            raise ProviderCallError.from_error_object(error)
        if events and (completion := parse(events)):
            return replace(completion, text=replace_surrogates(completion.text))
    except MALFORMED_RESPONSE_ERRORS:
        pass
    text = response.decode(errors="replace") if isinstance(response, bytes) else json.dumps(response)
    raise ProviderCallError(f"the response is not a complete reply of a model: {text}")
