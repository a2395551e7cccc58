"""Request parsers and response builders for the four API formats of the scripted model server."""

import base64
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

_PROVIDERS_BY_PATH_PATTERN = {
    r"/messages$|/invoke|awPredict$": "anthropic",
    r"/responses$": "openai",
    r"enerateContent$": "google",
}


@dataclass
class RecordedMessage:
    """One message of a request, reduced to its text."""

    role: str
    """`user` or `assistant`."""
    text: str


@dataclass
class RecordedModelRequest:
    """A model request, normalized across the providers' formats."""

    provider: str
    path: str
    headers: dict
    """Header names are lower case."""
    body: dict
    """The original JSON body."""
    model: str = ""
    system: str = ""
    messages: list[RecordedMessage] = field(default_factory=list)
    images: list[bytes] = field(default_factory=list)
    audio_clips: list[bytes] = field(default_factory=list)
    schema: dict | None = None
    seed: int | None = None
    """The sample index. It is sent only to `compatible` servers."""
    max_tokens: int | None = None
    temperature: float | None = None
    effort: str | None = None

    @property
    def is_bedrock(self):
        return self.path.startswith("/model/")

    @property
    def is_streamed(self):
        return bool(self.body.get("stream")) or "stream" in self.path.rpartition("/")[2]

    @property
    def text(self):
        """The text of all the messages, without the system prompt."""
        return "\n\n".join(message.text for message in self.messages)

    @property
    def last_message_text(self):
        return self.messages[-1].text


def parse_request(path, headers, body):
    route = path.partition("?")[0]
    provider = next(
        (name for pattern, name in _PROVIDERS_BY_PATH_PATTERN.items() if re.search(pattern, route)), "compatible"
    )
    path_model = re.search(r"/models/(.+):|/model/(.+)/", route)
    model = unquote(path_model[1] or path_model[2]) if path_model else body.get("model", "")
    request = RecordedModelRequest(provider, path, headers, body, model, temperature=body.get("temperature"))
    _FORMATS[provider][0](request, body)
    return request


def build_response_body(request, reply):
    if reply.status != 200:
        error = reply.error or {"code": reply.status, "type": "api_error", "message": reply.text}
        return {"type": "error", "error": error}
    return _FORMATS[request.provider][1](request, reply) | reply.fields


def _add_message(request, role, content):
    parts = [{"text": content}] if isinstance(content, str) else content
    for part in parts:
        if inline := part.get("inlineData"):
            mime_type = inline.get("mimeType") or inline["mime_type"]
            media_list = request.audio_clips if "audio" in mime_type else request.images
            media_list.append(base64.urlsafe_b64decode(inline["data"]))
        elif source := part.get("source") or part.get("image_url"):
            data = source if isinstance(source, str) else source.get("data") or source["url"]
            request.images.append(base64.b64decode(data.rpartition(",")[2]))
    text = "\n\n".join(part["text"] for part in parts if "text" in part)
    if role in ("system", "developer"):
        request.system = text
    else:
        request.messages.append(RecordedMessage("user" if role == "user" else "assistant", text))


def _parse_anthropic_request(request, body):
    _add_message(request, "system", body.get("system", ""))
    for message in body["messages"]:
        _add_message(request, message["role"], message["content"])
    output = body.get("output_config", {})
    request.schema, request.effort = output.get("format", {}).get("schema"), output.get("effort")
    request.max_tokens = body["max_tokens"]


def _parse_openai_request(request, body):
    request.system = body.get("instructions", "")
    for message in body["input"]:
        _add_message(request, message["role"], message["content"])
    request.schema = body.get("text", {}).get("format", {}).get("schema")
    request.max_tokens, request.effort = body.get("max_output_tokens"), body.get("reasoning", {}).get("effort")


def _parse_google_request(request, body):
    _add_message(request, "system", body.get("systemInstruction", {}).get("parts", []))
    for message in body["contents"]:
        _add_message(request, message["role"], message["parts"])
    config = body.get("generationConfig", {})
    request.schema, request.max_tokens = config.get("responseJsonSchema"), config.get("maxOutputTokens")
    request.temperature = config.get("temperature")
    request.effort = next((str(level).lower() for level in config.get("thinkingConfig", {}).values()), None)


def _parse_compatible_request(request, body):
    for message in body["messages"]:
        _add_message(request, message["role"], message["content"])
    request.schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
    request.seed, request.effort = body.get("seed"), body.get("reasoning_effort")
    request.max_tokens = body.get("max_tokens", body.get("max_completion_tokens"))


def _build_anthropic_response(request, reply):
    stop_reason = "refusal" if reply.refusal else "max_tokens" if reply.truncated else "end_turn"
    content = [{"type": "thinking", "thinking": "Hmm.", "signature": "s"}, {"type": "text", "text": reply.text}]
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.model}
    if reply.usage:
        input_tokens, output_tokens, cached_tokens = reply.usage
        body["usage"] = {
            "input_tokens": input_tokens - cached_tokens,
            "output_tokens": output_tokens,
            "cache_read_input_tokens": cached_tokens,
        }
    return {**body, "content": content, "stop_reason": stop_reason}


def _build_openai_response(request, reply):
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    if reply.refusal:
        part = {"type": "refusal", "refusal": reply.text}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    body = {"id": "resp_1", "object": "response", "created_at": 0, "model": request.model, "status": "completed"}
    if reply.truncated:
        body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    if reply.usage:
        input_tokens, output_tokens, cached_tokens = reply.usage
        body["usage"] = {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "input_tokens_details": {"cached_tokens": cached_tokens},
        }
    return {**body, "output": [{"type": "reasoning", "id": "rs_1", "summary": []}, message]}


def _build_google_response(request, reply):
    stop_reason = "SAFETY" if reply.refusal else "MAX_TOKENS" if reply.truncated else "STOP"
    parts = [{"text": "Hmm.", "thought": True}, {"text": reply.text}]
    body = {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": stop_reason}]}
    if reply.usage:
        input_tokens, output_tokens, cached_tokens = reply.usage
        body["usageMetadata"] = {
            "promptTokenCount": input_tokens,
            "candidatesTokenCount": output_tokens - output_tokens // 2,
            "thoughtsTokenCount": output_tokens // 2,
            "cachedContentTokenCount": cached_tokens,
        }
    return body


def _build_compatible_response(request, reply):
    message = {"content": None, "refusal": reply.text or "No."} if reply.refusal else {"content": reply.text}
    stop_reason = "length" if reply.truncated else "stop"
    choice = {"index": 0, "finish_reason": stop_reason, "message": {"role": "assistant", **message}}
    body = {"id": "chat_1", "object": "chat.completion", "created": 0, "model": request.model, "choices": [choice]}
    if reply.usage:
        input_tokens, output_tokens, cached_tokens = reply.usage
        counts = {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        }
        body["usage"] = {**counts, "prompt_tokens_details": {"cached_tokens": cached_tokens}}
    return body


_FORMATS = {
    "anthropic": (_parse_anthropic_request, _build_anthropic_response),
    "openai": (_parse_openai_request, _build_openai_response),
    "google": (_parse_google_request, _build_google_response),
    "compatible": (_parse_compatible_request, _build_compatible_response),
}
