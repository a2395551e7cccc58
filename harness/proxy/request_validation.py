"""Validates and sanitizes an agent's model requests before they are forwarded to the provider."""

import json
import re
from dataclasses import dataclass
from typing import Self

from aiohttp import web

from refuto.harness.proxy.api_formats import ApiFormatName
from refuto.harness.proxy.upstream_provider import UpstreamProvider
from refuto.models.response_events import JsonObject

_ROUTES: dict[str, tuple[ApiFormatName, bool]] = {
    "/v1/messages": ("messages", True),
    "/v1/messages/count_tokens": ("messages", False),
    "/v1/responses": ("responses", True),
    "/v1/responses/compact": ("responses", True),
    "/v1/chat/completions": ("chat", True),
    "/v1beta/models/MODEL:generateContent": ("gemini", True),
    "/v1beta/models/MODEL:streamGenerateContent": ("gemini", True),
    "/v1beta/models/MODEL:countTokens": ("gemini", False),
}
"""For each allowed path, its API format and whether it generates output."""
_FORWARDED_HEADER_PATTERN = re.compile(
    r"anthropic-(version|beta)|openai-beta|x-(openai|codex)-.*|originator|user-agent|accept", re.I
)
"""Headers that only describe the request. Others could select an account, or make a gateway send the key elsewhere."""
_UNMETERED_OPTIONS = {"models", "fallbacks", "background"}
"""Options that invoke other models, or whose cost is not reported in the reply."""
_INTERNET_OPTIONS = {"mcp_servers", "web_search_options", "plugins"}
_INTERNET_TOOL_PATTERN = re.compile(r"web_?(search|fetch)|mcp|google_?(search|maps)|url_?context", re.I)


@dataclass(frozen=True)
class ProxiedModelRequest:
    """A validated model request. It is rebuilt from the checked fields; the raw request is never forwarded."""

    format_name: ApiFormatName
    is_generation: bool
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: JsonObject

    @classmethod
    async def from_http_request(cls, request: web.Request, upstream: UpstreamProvider, *, allow_internet: bool) -> Self:
        """Validate `request`. Raise ValueError, with a message for the agent, if it is not allowed."""
        model = upstream.spec.name
        # Google's SDK defaults to v1, which lacks some models and aliases. v1beta accepts every v1 request.
        path = re.sub(r"^/v1/models/", "/v1beta/models/", request.path)
        route = next((route for template, route in _ROUTES.items() if template.replace("MODEL", model) == path), None)
        if route is None or route[0] not in upstream.supported_formats:
            raise ValueError(f"Only calls to the model {model} are allowed here, by its provider's API.")
        try:
            body = json.loads(await request.read())
        except RecursionError:
            raise ValueError("The request is nested too deeply.") from None
        if not isinstance(body, dict) or (route[0] != "gemini" and body.get("model") != model):
            raise ValueError(f"Only the model {model} can be called here.")
        query = {name: request.query[name] for name in ("alt", "beta") if name in request.query}
        headers = {name: value for name, value in request.headers.items() if _FORWARDED_HEADER_PATTERN.fullmatch(name)}
        return cls(*route, path, query, headers, _sanitize_body(body, route[0], model, allow_internet))


def _sanitize_body(body: JsonObject, format_name: ApiFormatName, model: str, allow_internet: bool) -> JsonObject:
    """Remove options and tools that invoke another model or, unless `allow_internet`, access the internet."""
    blocked_keys = set(_UNMETERED_OPTIONS)
    if not allow_internet:
        blocked_keys |= _INTERNET_OPTIONS
    if format_name == "gemini":
        blocked_keys.add("model")
    sanitized = {key: value for key, value in body.items() if key not in blocked_keys}
    input_items = sanitized.get("input")
    # Codex also declares tools inside input items.
    for container in [sanitized, *(input_items if isinstance(input_items, list) else ())]:
        if isinstance(container, dict) and isinstance(tools := container.get("tools"), list):
            container["tools"] = [
                tool for tool in tools if isinstance(tool, dict) and _is_tool_allowed(tool, model, allow_internet)
            ]
    if format_name == "chat" and sanitized.get("stream"):
        sanitized["stream_options"] = {"include_usage": True}
    return sanitized


def _is_tool_allowed(tool: JsonObject, model: str, allow_internet: bool) -> bool:
    """Return whether `tool` may be forwarded. A provider-hosted tool is identified by `type`, or for Gemini by key."""
    uses_internet = _INTERNET_TOOL_PATTERN.search(" ".join([str(tool.get("type")), *tool]))
    return (
        tool.get("model", model) == model
        and tool.get("type") != "image_generation"
        and (allow_internet or not uses_internet)
    )
