"""Parsers that extract replies, token usage and tool results from the four supported model APIs.

Parsing the proxied traffic gives every harness the same trajectory format and counts. The agent cannot forge them,
and they are not lost if it is killed.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from refuto.models.completion_types import TokenCounts
from refuto.models.response_events import JsonObject, find_event_error, parse_events
from refuto.models.token_usage import parse_chat_usage, parse_gemini_usage, parse_messages_usage, parse_responses_usage

ApiFormatName = Literal["messages", "responses", "chat", "gemini"]


@dataclass
class StreamedToolCall:
    """A tool call whose `arguments` are accumulated from stream deltas."""

    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass
class ProxiedReply:
    """A model reply, accumulated from its events. A non-streamed reply is a single event."""

    text_chunks: list[str] = field(default_factory=list)
    reasoning_chunks: list[str] = field(default_factory=list)
    tool_calls: dict[object, StreamedToolCall] = field(default_factory=dict)
    usage: JsonObject = field(default_factory=dict)
    """The usage object, in the provider's format."""
    is_complete: bool = False
    """Whether the provider marked the end of the reply."""
    error: str | None = None
    """The provider's error, or a description of a parse failure."""


@dataclass(frozen=True)
class ApiFormat:
    """The parsing functions for one API."""

    parse_event: Callable[[ProxiedReply, JsonObject], None]
    """Updates a reply with one event."""
    parse_usage: Callable[[JsonObject], TokenCounts]
    extract_tool_results: Callable[[JsonObject], Iterable[tuple[str, object]]]
    """Returns the (call id, result) pairs in a request body."""


def _parse_messages_event(reply: ProxiedReply, event: JsonObject) -> None:
    event_type = event.get("type")
    message = event.get("message", event)
    reply.usage |= {key: value for key, value in (message.get("usage") or {}).items() if value is not None}
    reply.is_complete |= event_type in ("message", "message_stop")
    blocks = dict(enumerate(message.get("content") or []))
    if event_type in ("content_block_start", "content_block_delta"):
        blocks = {event["index"]: event.get("content_block") or event["delta"]}
    for index, block in blocks.items():
        reply.text_chunks.append(block.get("text", ""))
        reply.reasoning_chunks.append(block.get("thinking", ""))
        if block.get("type") in ("tool_use", "server_tool_use"):
            reply.tool_calls[index] = StreamedToolCall(
                block["id"], block["name"], json.dumps(block["input"]) if block["input"] else ""
            )
        elif index in reply.tool_calls:
            reply.tool_calls[index].arguments += block.get("partial_json", "")


def _extract_messages_tool_results(request: JsonObject) -> Iterator[tuple[str, object]]:
    for message in request["messages"]:
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "tool_result":
                yield block["tool_use_id"], block.get("content")


def _parse_responses_event(reply: ProxiedReply, event: JsonObject) -> None:
    response = event.get("response", event)
    if event.get("type") == "response.output_item.done":
        _parse_output_item(reply, event["item"])
    elif event.get("type") in ("response.completed", "response.incomplete") or "output" in event:
        reply.is_complete, reply.usage = True, response.get("usage") or {}
        if not (reply.text_chunks or reply.reasoning_chunks or reply.tool_calls):
            for item in response.get("output") or []:
                _parse_output_item(reply, item)


def _parse_output_item(reply: ProxiedReply, item: JsonObject) -> None:
    if item["type"] == "message":
        reply.text_chunks += [part.get("text") or part.get("refusal", "") for part in item["content"]]
    elif item["type"] == "reasoning":
        reply.reasoning_chunks += [part["text"] for part in item.get("summary") or []]
    elif item["type"].endswith("_call"):
        raw_arguments = item.get("arguments") or item.get("input") or item.get("action") or item.get("operation") or ""
        arguments = raw_arguments if isinstance(raw_arguments, str) else json.dumps(raw_arguments)
        reply.tool_calls[len(reply.tool_calls)] = StreamedToolCall(
            item.get("call_id", ""), item.get("name") or item["type"], arguments
        )


def _extract_responses_tool_results(request: JsonObject) -> Iterator[tuple[str, object]]:
    for item in request["input"] if isinstance(request["input"], list) else ():
        if item.get("type", "").endswith("_output"):
            yield item["call_id"], item.get("output")


def _parse_chat_event(reply: ProxiedReply, event: JsonObject) -> None:
    reply.usage = event.get("usage") or reply.usage
    for choice in (event.get("choices") or [])[:1]:
        reply.is_complete |= bool(choice.get("finish_reason")) or "message" in choice
        message = choice.get("message") or choice.get("delta") or {}
        reply.text_chunks.append(message.get("content") or "")
        reply.reasoning_chunks.append(message.get("reasoning_content") or message.get("reasoning") or "")
        for index, delta in enumerate(message.get("tool_calls") or []):
            call = reply.tool_calls.setdefault(delta.get("index", index), StreamedToolCall())
            function = delta.get("function") or {}
            call.id, call.name = delta.get("id") or call.id, function.get("name") or call.name
            call.arguments += function.get("arguments") or ""


def _extract_chat_tool_results(request: JsonObject) -> Iterator[tuple[str, object]]:
    return (
        (message["tool_call_id"], message.get("content"))
        for message in request["messages"]
        if message["role"] == "tool"
    )


def _parse_gemini_event(reply: ProxiedReply, event: JsonObject) -> None:
    reply.usage = event.get("usageMetadata") or reply.usage
    reply.is_complete |= bool(event.get("promptFeedback", {}).get("blockReason"))
    for candidate in event.get("candidates", [])[:1]:
        reply.is_complete |= bool(candidate.get("finishReason"))
        for part in candidate.get("content", {}).get("parts", []):
            (reply.reasoning_chunks if part.get("thought") else reply.text_chunks).append(part.get("text", ""))
            if call := part.get("functionCall"):
                # Gemini call ids are optional, so identify a call by tool name and its number among that tool's calls.
                call_id = f"{call['name']}-{1 + sum(other.name == call['name'] for other in reply.tool_calls.values())}"
                reply.tool_calls[call_id] = StreamedToolCall(call_id, call["name"], json.dumps(call.get("args", {})))


def _extract_gemini_tool_results(request: JsonObject) -> Iterator[tuple[str, object]]:
    call_counts: Counter[str] = Counter()
    for content in request["contents"]:
        if content.get("role") == "model":
            call_counts.clear()
        for result in (part["functionResponse"] for part in content["parts"] if "functionResponse" in part):
            call_counts[result["name"]] += 1
            yield f"{result['name']}-{call_counts[result['name']]}", result.get("response")


API_FORMATS: dict[ApiFormatName, ApiFormat] = {
    "messages": ApiFormat(_parse_messages_event, parse_messages_usage, _extract_messages_tool_results),
    "responses": ApiFormat(_parse_responses_event, parse_responses_usage, _extract_responses_tool_results),
    "chat": ApiFormat(_parse_chat_event, parse_chat_usage, _extract_chat_tool_results),
    "gemini": ApiFormat(_parse_gemini_event, parse_gemini_usage, _extract_gemini_tool_results),
}


def parse_reply(format_name: ApiFormatName, body: bytes) -> ProxiedReply:
    """Parse `body` as server-sent events or JSON.

    A truncated or malformed body does not raise: the reply has `is_complete` false or `error` set.
    """
    reply = ProxiedReply()
    try:
        for event in parse_events(body):
            if provider_error := find_event_error(event):
                reply.error = json.dumps(provider_error)
            API_FORMATS[format_name].parse_event(reply, event)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        reply.error = f"the reply is not in the form of the {format_name} API ({error!r})"
    return reply
