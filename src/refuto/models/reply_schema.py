"""The JSON Schema of a reply, in the dialect of each provider. Whatever a dialect drops is still checked locally."""

import json
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

from pydantic import BaseModel

from refuto.models.prompt_templates import Prompt, render_prompt

SchemaNode = dict[str, Any]

_MAPPING_KEYWORDS = ("properties", "$defs")
_LIST_KEYWORDS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SUBSCHEMA_KEYWORDS = ("items", "additionalProperties")
_COMMON_KEYWORDS = {"type", "enum", "anyOf", "$ref", "$defs", "description", "properties", "required", "items"}
_BOUND_KEYWORDS = {"minimum", "maximum", "minItems", "maxItems"}
_OPENAI_KEYWORDS = (
    _COMMON_KEYWORDS | _BOUND_KEYWORDS | {"additionalProperties", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
)
_GOOGLE_KEYWORDS = _COMMON_KEYWORDS | _BOUND_KEYWORDS | {"additionalProperties", "prefixItems"}


class ReplySchema:
    """The forms of one reply type's schema, each made once. Get it from `schema_of`."""

    def __init__(self, reply_type: type[BaseModel]) -> None:
        self.plain = _transform_schema(reply_type.model_json_schema(), _normalize_node)
        self.text = json.dumps(self.plain, ensure_ascii=False, separators=(",", ":"))

    @cached_property
    def instruction(self) -> Prompt:
        """Asks for the schema in words, for a server that may not enforce it."""
        return render_prompt(__package__, "schema", schema=self.text)

    @cached_property
    def is_strict_compatible(self) -> bool:
        """Whether a strict mode can express it. None has mappings with free keys, tuples or untyped values."""
        return all(map(_is_strict_compatible, _list_nodes(self.plain)))

    @cached_property
    def is_strict(self) -> bool:
        """Whether it is fit for OpenAI's strict mode as it stands."""
        return self.plain == self.openai

    @cached_property
    def openai(self) -> SchemaNode | None:
        """For strict mode: every object closed and every field required."""
        return (
            _transform_schema(self.plain, lambda node: _make_node_strict(_restrict_keywords(node, _OPENAI_KEYWORDS)))
            if self.is_strict_compatible
            else None
        )

    @cached_property
    def anthropic(self) -> SchemaNode | None:
        from anthropic import transform_schema

        return transform_schema(self.plain) if self.is_strict_compatible else None

    @cached_property
    def google(self) -> SchemaNode:
        return _transform_schema(self.plain, lambda node: _restrict_keywords(node, _GOOGLE_KEYWORDS))


get_reply_schema = lru_cache(maxsize=256)(ReplySchema)


def _transform_schema(node: SchemaNode, transform: Callable[[SchemaNode], SchemaNode]) -> SchemaNode:
    """Apply a change to every schema in a schema, innermost first. A field named like a keyword is left alone."""
    copy = dict(node)
    for key, value in node.items():
        if key in _MAPPING_KEYWORDS:
            copy[key] = {name: _transform_schema(child, transform) for name, child in value.items()}
        elif key in _LIST_KEYWORDS:
            copy[key] = [_transform_schema(child, transform) for child in value]
        elif key in _SUBSCHEMA_KEYWORDS and isinstance(value, dict):
            copy[key] = _transform_schema(value, transform)
    return transform(copy)


def _list_nodes(schema: SchemaNode) -> list[SchemaNode]:
    nodes: list[SchemaNode] = []

    def collect_node(node: SchemaNode) -> SchemaNode:
        nodes.append(node)
        return node

    _transform_schema(schema, collect_node)
    return nodes


def _normalize_node(node: SchemaNode) -> SchemaNode:
    """Drop what only costs tokens, and spell the rest in the way that most servers know."""
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    return {key: value for key, value in node.items() if key not in ("title", "discriminator")}


def _is_strict_compatible(node: SchemaNode) -> bool:
    if node.get("type") == "object":
        return "properties" in node and not node.get("additionalProperties")
    return "prefixItems" not in node and bool(node.keys() & {"type", "enum", "anyOf", "$ref"})


def _restrict_keywords(node: SchemaNode, supported_keywords: set[str]) -> SchemaNode:
    """Keep the keywords that a provider knows, and move the others into the description."""
    supported = {key: value for key, value in node.items() if key in supported_keywords}
    if unsupported := {key: value for key, value in node.items() if key not in supported_keywords}:
        supported["description"] = (
            f"{node.get('description', '')} {json.dumps(unsupported, ensure_ascii=False)}".strip()
        )
    if "$ref" in supported and len(supported) > 1:  # A reference may have no siblings.
        supported["anyOf"] = [{"$ref": supported.pop("$ref")}]
    return supported


def _make_node_strict(node: SchemaNode) -> SchemaNode:
    if "properties" not in node:
        return node
    return {**node, "required": list(node["properties"]), "additionalProperties": False}
