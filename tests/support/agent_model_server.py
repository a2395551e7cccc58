"""A scripted model for agents: it streams, and calls tools, in the four wire formats.

A script takes a `Call` and returns a `Say`, or a `Reply` of tests.support.model_server for a failure.
"""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model_server import ScriptedReply

INPUT_TOKENS, OUTPUT_TOKENS, CACHED_TOKENS = 1000, 50, 400
"""The tokens that every reply reports."""


@dataclass(frozen=True)
class AgentModelCall:
    path: str
    headers: dict
    body: dict

    @property
    def api_format(self):
        names = {"/messages": "messages", "/responses": "responses", "/chat/": "chat", "/models/": "gemini"}
        return next(api_format for path_fragment, api_format in names.items() if path_fragment in self.path)

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)


@dataclass(frozen=True)
class AgentReply:
    text: str
    tool: str | None = None
    arguments: dict | str | None = None
    """Text is the input of a free-form tool, which only the Responses API has."""
    truncated: bool = False
    """The stream stops half way."""
    resume_event: threading.Event | None = None
    """The stream waits half way until this is set."""


class AgentModelServer:
    def __init__(self, script=None):
        self.script = script
        self.calls = []

    def __enter__(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _AgentRequestHandler)
        self._http.model, self._http.handle_error = self, lambda *_: None
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def get_matrix_entry(self, model="compatible:scripted"):
        """This server as a matrix names it."""
        return {"model": model, "base_url": self.url + ("/v1" if model.startswith(("openai", "compatible")) else "")}


class _AgentRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model.calls.append(call := AgentModelCall(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        reply = model.script(call)
        if isinstance(reply, ScriptedReply):
            model.closing.wait(reply.delay)
            self._send_headers(reply.status, {"Content-Type": "application/json", **reply.headers})
            self.wfile.write(json.dumps({"error": {"message": reply.text}}).encode())
        elif call.api_format == "chat" and not body.get("stream"):
            self._send_headers(200, {"Content-Type": "application/json"})
            choice = {"message": {"role": "assistant", "content": reply.text}, "finish_reason": "stop"}
            self.wfile.write(json.dumps({"choices": [choice], "usage": _CHAT_USAGE}).encode())
        else:
            self._send_headers(200, {"Content-Type": "text/event-stream"})
            events = encode_event_stream(call.api_format, reply, f"call_{len(model.calls)}")
            self.wfile.write(b"".join(events[:1]))
            if reply.resume_event:
                reply.resume_event.wait(60)
            self.wfile.write(b"" if reply.truncated else b"".join(events[1:]))

    def _send_headers(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


def encode_event_stream(api_format, reply, call_id="call_1"):
    """A reply as server-sent events."""
    events = {
        "messages": _generate_messages_events,
        "responses": _generate_responses_events,
        "chat": _generate_chat_events,
        "gemini": _generate_gemini_events,
    }[api_format](reply, call_id)
    lines = [(f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events]
    return [line.encode() for line in lines + ["data: [DONE]\n\n"] * (api_format == "chat")]


def _split_in_half(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _generate_messages_events(reply, call_id):
    usage = {"input_tokens": INPUT_TOKENS - CACHED_TOKENS, "cache_read_input_tokens": CACHED_TOKENS, "output_tokens": 1}
    message = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
    yield {"type": "message_start", "message": {**message, "usage": usage}}
    blocks = [({"type": "text", "text": ""}, "text_delta", "text", reply.text)]
    if reply.tool:
        call = {"type": "tool_use", "id": call_id, "name": reply.tool, "input": {}}
        blocks.append((call, "input_json_delta", "partial_json", json.dumps(reply.arguments)))
    for index, (block, kind, key, content) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for half in _split_in_half(content):
            yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: half}}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": "tool_use" if reply.tool else "end_turn"}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield {"type": "message_stop"}


def _generate_responses_events(reply, call_id):
    response = {"id": f"resp_{call_id}", "object": "response", "created_at": 0, "model": "scripted", "output": []}
    yield {"type": "response.created", "response": {**response, "status": "in_progress"}}
    text = {"type": "output_text", "text": reply.text, "annotations": []}
    items = [{"type": "message", "id": f"msg_{call_id}", "role": "assistant", "content": [text]}]
    call = {"id": f"fc_{call_id}", "call_id": call_id, "name": reply.tool}
    if isinstance(reply.arguments, str):
        items.append({**call, "type": "custom_tool_call", "input": reply.arguments})
    elif reply.tool:
        items.append({**call, "type": "function_call", "arguments": json.dumps(reply.arguments)})
    for index, item in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        if item["type"] == "message":
            yield {"type": "response.output_text.delta", "item_id": item["id"], "delta": reply.text}
        yield {"type": "response.output_item.done", "output_index": index, "item": {**item, "status": "completed"}}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    usage["input_tokens_details"] = {"cached_tokens": CACHED_TOKENS}
    yield {"type": "response.completed", "response": {**response, "output": items, "usage": usage}}


_CHAT_USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
}


def _generate_chat_events(reply, call_id):
    deltas = [{"role": "assistant", "content": half} for half in _split_in_half(reply.text)]
    if reply.tool:
        first, rest = _split_in_half(json.dumps(reply.arguments))
        call = {"index": 0, "id": call_id, "type": "function", "function": {"name": reply.tool, "arguments": first}}
        deltas += [{"tool_calls": [call]}, {"tool_calls": [{"index": 0, "function": {"arguments": rest}}]}]
    chunk = {"id": f"chat_{call_id}", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
    for delta in deltas:
        yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if reply.tool else "stop"}]}
    yield {**chunk, "choices": [], "usage": _CHAT_USAGE}


def _generate_gemini_events(reply, _):
    first, rest = _split_in_half(reply.text)
    parts = [{"text": rest}, *([{"functionCall": {"name": reply.tool, "args": reply.arguments}}] if reply.tool else [])]
    usage = {"promptTokenCount": INPUT_TOKENS, "cachedContentTokenCount": CACHED_TOKENS}
    usage |= {"candidatesTokenCount": OUTPUT_TOKENS - 10, "thoughtsTokenCount": 10}
    yield {"candidates": [{"content": {"role": "model", "parts": [{"text": first}]}}]}
    yield {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": usage,
    }
