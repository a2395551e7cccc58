"""Stand-in data for an endpoint, made from the task and the baseline with no sight of criteria or submission."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from refuto.attribution.attribution_context import AttributionContext
from refuto.attribution.url_reference_index import UrlReferenceIndex
from refuto.evidence.sources.reference_extraction import PAGE_SUFFIXES, SCRIPT_SUFFIXES
from refuto.models.prompt_templates import render_prompt
from refuto.schema.base_models import InputModel

_EXCERPT_LENGTH = 12_000
_MAX_EXCERPTS = 4
_MAX_EXAMPLE_OFFSET = 300
_JSON_BINDING_PATTERN = re.compile(
    r"(\w+|\{[\w\s,]*\})\s*=\s*await\b[^;\n]*\.json\(\)|\.json\(\)[\s;})]*\.then\(\s*(?:function\s*)?\(?(\w+|\{[\w\s,]*\})"
)
_ARRAY_MEMBERS = {"map", "forEach", "filter", "length", "slice", "sort", "find", "reduce", "join", "some", "every"}


class SampleReply(InputModel):
    """A plausible answer of the endpoint."""

    body: str
    """One JSON value, as text."""


async def generate_stub_responses(
    url: str, sources: Mapping[str, str], url_index: UrlReferenceIndex, context: AttributionContext
) -> tuple[str, list[bytes]]:
    """Where the replies come from, and each to try. `sources` are the texts that name the address."""
    host = urlsplit(url).netloc
    if (example := next(_iter_json_examples(url, sources, url_index), None)) is not None:
        return "the task's own example", [json.dumps(example).encode()]
    if context.model:
        excerpts = {name: _extract_excerpt(text, host) for name, text in list(sources.items())[:_MAX_EXCERPTS]}
        user_prompt = render_prompt("attribution", "endpoint", url=url, excerpts=excerpts)
        system_prompt = render_prompt("attribution", "stub")
        reply = await context.query_model(
            context.model, system_prompt, user_prompt, SampleReply, lambda reply: json.loads(reply.body)
        )
        return "sample data that a model wrote", [reply.body.encode(errors="replace")]
    minimal_body = json.dumps(infer_minimal_response("\n".join(sources.values()))).encode()
    return "empty data in the shape that the baseline reads", list(dict.fromkeys([minimal_body, b"[]"]))


def _extract_excerpt(text: str, host: str) -> str:
    start = max(0, text.find(host) - _EXCERPT_LENGTH // 3)
    return text[start : start + _EXCERPT_LENGTH]


def _iter_json_examples(url: str, sources: Mapping[str, str], url_index: UrlReferenceIndex) -> Iterator[object]:
    """JSON that follows the address in prose, or a JSON file that is named after it."""
    url_parts = urlsplit(url)
    for name, text in sources.items():
        if (
            not name.endswith(SCRIPT_SUFFIXES + PAGE_SUFFIXES)
            and (offset := text.find(url_parts.path.rstrip("/") or url_parts.netloc)) >= 0
        ):
            prose = re.split(r"https?://", text[offset:], maxsplit=1)[0]
            for bracket_match in re.finditer(r"[\[{]", prose[:_MAX_EXAMPLE_OFFSET]):
                with suppress(ValueError):
                    yield json.JSONDecoder().raw_decode(prose, bracket_match.start())[0]
    for name, text in url_index.texts.items():
        if PurePosixPath(name).name == f"{PurePosixPath(url_parts.path).stem}.json":
            with suppress(ValueError):
                yield json.loads(text)


def infer_minimal_response(code: str) -> object:
    """The least value that has every property which the code reads from a parsed reply."""
    root: dict[str, Any] = {}
    for match in _JSON_BINDING_PATTERN.finditer(code):
        binding = match[1] or match[2]
        for name in re.findall(r"\w+", binding):
            start_node = root.setdefault(name, {}) if binding.startswith("{") else root
            for iteration_prefix, property_chain, call_suffix in re.findall(
                rf"(of\s+|\.\.\.)?(?<![\w$]){name}\b((?:\??\.\w+)*)(\()?", code
            ):
                keys = re.findall(r"\w+", property_chain)
                node = start_node
                for key in [*keys, "length"] if iteration_prefix and not call_suffix else keys:
                    if not call_suffix or key != keys[-1] or key in _ARRAY_MEMBERS:
                        node = node.setdefault(key, {})
    return _build_minimal_value(root) if root else {}


def _build_minimal_value(node: dict[str, Any]) -> object:
    if _ARRAY_MEMBERS.intersection(node):
        return []
    return {key: _build_minimal_value(child) for key, child in node.items() if key != "error"} if node else 1
