"""Converts a complete response of the scripted model server to the event stream that each provider would send."""

import base64
import json
import struct
import zlib

_DELTA_CHARACTERS = 16


def generate_events(request, body):
    """Return the events that stream the response `body`."""
    return list(_EVENT_GENERATORS[request.provider](request, body))


def encode_event(request, event):
    """Encode `event` as a server-sent event, or as a frame of Bedrock's binary event stream."""
    if request.is_bedrock:
        return _encode_bedrock_frame(event)
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name_line = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name_line}data: {json.dumps(event)}\n\n".encode()


def build_error_event(request, error):
    """Return the event with which the provider of `request` reports the error object `error` during a stream."""
    if request.provider == "openai":
        return {"type": "response.failed", "response": {"status": "failed", "error": error, "output": []}}
    return {"type": "error", "error": error} if request.provider == "anthropic" else {"error": error}


def _split_text(text, size=_DELTA_CHARACTERS):
    return [text[index : index + size] for index in range(0, len(text), size)]


def _generate_anthropic_events(_, body):
    usage = body.get("usage")
    start_fields = {"content": [], "stop_reason": None, "usage": usage and {**usage, "output_tokens": 1}}
    yield {"type": "message_start", "message": {**body, **start_fields}}
    yield {"type": "ping"}
    for index, block in enumerate(body["content"]):
        kind = block["type"]
        yield {"type": "content_block_start", "index": index, "content_block": {**block, kind: ""}}
        for text in _split_text(block[kind]):
            yield {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", kind: text}}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": body["stop_reason"], "stop_details": body.get("stop_details")}
    final_usage = usage and {"input_tokens": None, "output_tokens": usage["output_tokens"]}
    yield {"type": "message_delta", "delta": delta, "usage": final_usage}
    yield {"type": "message_stop"}


def _generate_openai_events(_, body):
    yield {"type": "response.created", "response": {**body, "status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(body["output"]):
        for part in item.get("content", []):
            for text in _split_text(part.get("text", "")):
                yield {"type": "response.output_text.delta", "output_index": index, "delta": text}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{body['status']}", "response": body}


def _generate_google_events(_, body):
    [candidate] = body["candidates"]
    parts = [
        {**part, "text": text} for part in candidate["content"]["parts"] for text in _split_text(part["text"], 200)
    ]
    for part in parts:
        yield {"candidates": [{"content": {"role": "model", "parts": [part]}}]}
    yield {**body, "candidates": [{**candidate, "content": {"role": "model", "parts": [{"text": ""}]}}]}


def _generate_compatible_events(request, body):
    [choice] = body["choices"]
    chunk = {name: value for name, value in body.items() if name != "usage"} | {"object": "chat.completion.chunk"}
    message = choice["message"]
    deltas = [{name: text} for name in ("content", "refusal") for text in _split_text(message.get(name) or "")]
    for delta in [{"role": "assistant", "content": ""}, *deltas]:
        yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if "usage" in body and request.body.get("stream_options", {}).get("include_usage"):
        yield {**chunk, "choices": [], "usage": body["usage"]}
    yield "[DONE]"


def _encode_bedrock_frame(event):
    headers = {":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"}
    payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
    if event["type"] == "error":
        headers = {":message-type": "exception", ":exception-type": event["error"]["type"]}
        payload = {"message": event["error"]["message"]}
    header_bytes = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    content = header_bytes + json.dumps(payload).encode()
    prelude = struct.pack(">II", len(content) + 16, len(header_bytes))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + content
    return frame + struct.pack(">I", zlib.crc32(frame))


_EVENT_GENERATORS = {
    "anthropic": _generate_anthropic_events,
    "openai": _generate_openai_events,
    "google": _generate_google_events,
    "compatible": _generate_compatible_events,
}
