"""Loads user-written YAML and JSON files. Errors include the file, the line number and a suggested fix."""

import difflib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from refuto.errors import TaskError
from refuto.utilities.text_decoding import decode_text

M = TypeVar("M", bound=BaseModel)
KeyPath = Sequence[str | int]

MAX_YAML_BYTES = 2_000_000
MAX_YAML_NODES = 500_000
MAX_DEPTH = 50
_MAX_REPORTED_ERRORS = 10


@dataclass(frozen=True)
class ConfigDocument:
    """Parsed data with its source location, for error messages."""

    path: Path
    data: Any
    node: Node | None = None
    line: int | None = None
    """Set for a line of a JSON Lines file, and for a row of a table."""
    columns: Sequence[str] = ()
    """For a row of a table, the names of all columns. `data` omits those whose cell is empty."""

    def validate_as(self, model: type[M], data: object = None, key_path: KeyPath = ()) -> M:
        """Validate the document's data as `model`.

        Args:
            data: The value to validate instead of the whole document.
            key_path: The location of `data` in the document, for error messages.

        Raises:
            TaskError: Validation failed. The message lists up to 10 errors.
        """
        try:
            return model.model_validate(self.data if data is None else data)
        except ValidationError as error:
            messages = [
                self.format_error((*key_path, *details["loc"]), _format_validation_error(details, model))
                for details in error.errors()[:_MAX_REPORTED_ERRORS]
            ]
            raise TaskError("\n".join(dict.fromkeys(messages))) from None

    def format_error(self, key_path: KeyPath, message: str) -> str:
        """Return `message` formatted as `file:line: key_path: message`."""
        line = _find_line_number(self.node, key_path) if self.node else self.line
        location = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in key_path).lstrip(".")
        return ": ".join(filter(None, [f"{self.path}:{line}" if line else str(self.path), location, message]))


def read_yaml(path: Path) -> ConfigDocument:
    return parse_yaml(_read_bytes(path), path)


def parse_yaml(source: bytes | str, path: Path) -> ConfigDocument:
    """Parse `source` as YAML 1.2, in which `no` and `07:14` are strings.

    Dates are also kept as strings. `path` is used only in error messages.
    """
    if len(source) > MAX_YAML_BYTES:
        raise TaskError(f"{path} is larger than the limit of {MAX_YAML_BYTES:,} bytes.")
    text = source if isinstance(source, str) else _decode_source(source, path)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _YamlConstructor
    yaml.max_depth = MAX_DEPTH
    try:
        node = yaml.compose(text)
        if node is None:
            raise TaskError(f"{path} is empty.")
        _check_alias_expansion(node, path)
        return ConfigDocument(path, yaml.constructor.construct_document(node), node)
    except (YAMLError, ValueError) as error:
        raise TaskError(_format_yaml_error(path, error, text)) from None


def read_json(path: Path) -> ConfigDocument:
    return ConfigDocument(path, _parse_json(read_text(path), path, 1))


def read_json_lines(path: Path) -> Iterator[ConfigDocument]:
    """Yield a document for each non-blank line."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            yield ConfigDocument(path, _parse_json(line, path, number), line=number)


def read_text(path: Path) -> str:
    """Read `path` in its detected encoding, or raise `TaskError` if it is not text."""
    return _decode_source(_read_bytes(path), path)


def expand_criteria(criteria: Any) -> Any:
    """Expand the short forms in a list of criteria: a plain string, and an omitted `id`."""
    if not isinstance(criteria, list):
        return criteria
    for item in criteria:
        if isinstance(item, dict) and len(item) == 1 and " " in str(first_key := next(iter(item))):
            raise ValueError(f"{first_key!r} was read as a key. Put quotes around text that holds a colon.")
    mappings = [{"text": item} if isinstance(item, str) else item for item in criteria]
    return [{"id": f"c{number}", **item} if isinstance(item, dict) else item for number, item in enumerate(mappings, 1)]


def suggest_close_match(word: str, candidates: Sequence[str]) -> str:
    """Return ` Did you mean ...?` for the candidate closest to `word`, or an empty string if none is close."""
    matches = difflib.get_close_matches(word.lower(), candidates, n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


class _YamlConstructor(SafeConstructor):
    pass


_YamlConstructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise TaskError(f"{path} cannot be read: {error.strerror}.") from None


def _decode_source(data: bytes, path: Path) -> str:
    if (text := decode_text(data)) is None:
        raise TaskError(f"{path} is not a text file. Save it as UTF-8 text.")
    return text


def _parse_json(source: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(source)
    except json.JSONDecodeError as error:
        raise TaskError(f"{path}:{first_line + error.lineno - 1}: this is not JSON: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise TaskError(f"{path}:{first_line}: the JSON is nested too deeply, or has too long a number.") from None


def _check_alias_expansion(root: Node, path: Path) -> None:
    """Raise `TaskError` if the expanded node count or depth exceeds its limit, as aliases can make it unbounded."""
    pending, node_count = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        node_count += 1
        if node_count > MAX_YAML_NODES or depth > MAX_DEPTH:
            raise TaskError(f"{path} expands past the limit of {MAX_YAML_NODES:,} values or {MAX_DEPTH} levels.")
        if isinstance(node, SequenceNode):
            pending += [(child, depth + 1) for child in node.value]
        elif isinstance(node, MappingNode):
            pending += [(child, depth + 1) for pair in node.value for child in pair]


def _format_yaml_error(path: Path, error: Exception, text: str) -> str:
    mark = getattr(error, "problem_mark", None)
    problem = str(getattr(error, "problem", None) or error).splitlines()[0]
    hints = {
        "\\t": "Indent with spaces, not tabs.",
        "mapping values": "Put quotes around text that holds a colon.",
        "'`'": "Take out the Markdown fence, or put quotes around text that starts with a backtick.",
        "unhashable": 'Put quotes around a template: "{{ name }}".',
        "unacceptable character": "Save the file as UTF-8.",
        "depth": f"The limit is {MAX_DEPTH} levels.",
    }
    hint = next((f" {hint}" for substring, hint in hints.items() if substring in problem), "")
    if mark and "\xa0" in "".join(text.split("\n")[max(0, mark.line - 1) : mark.line + 1]):
        hint = " There is a no-break space on this line or the previous one. Replace it with an ordinary space."
    return f"{path}{f':{mark.line + 1}' if mark else ''}: {problem}.{hint}"


def _find_line_number(node: Node, key_path: KeyPath) -> int:
    line: int = node.start_mark.line
    for segment in key_path:
        if isinstance(node, SequenceNode) and isinstance(segment, int) and segment < len(node.value):
            node = node.value[segment]
            line = node.start_mark.line
        elif isinstance(node, MappingNode):
            for key, value in node.value:
                if isinstance(key, ScalarNode) and key.value == str(segment):
                    node, line = value, key.start_mark.line
                    break
    return line + 1


def _format_validation_error(error: ErrorDetails, model: type[BaseModel]) -> str:
    if error["input"] is None and error["type"].endswith("_type"):
        return "this is empty. Give it a value, or leave it out."
    match error["type"]:
        case "extra_forbidden":
            allowed_keys = _list_allowed_keys(model, error["loc"][:-1])
            return "unknown key." + suggest_close_match(str(error["loc"][-1]), allowed_keys)
        case "missing":
            return "this is required."
        case "model_type" | "dict_type":
            return "expected keys and values here."
        case "string_type" if isinstance(error["input"], dict | bool):
            return "expected text. Put quotes around it."
    return error["msg"].removeprefix("Value error, ")


def _list_allowed_keys(model: type[BaseModel], key_path: KeyPath) -> list[str]:
    """Return the keys that the JSON Schema of `model` allows at `key_path`."""
    root = model.model_json_schema()

    def iter_variants(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if "$ref" in schema:
            yield from iter_variants(root["$defs"][schema["$ref"].rpartition("/")[2]])
        for option in schema.get("anyOf", []):
            yield from iter_variants(option)
        yield schema

    schemas = list(iter_variants(root))
    for segment in key_path:
        children = [
            schema.get("properties", {}).get(segment) or schema.get("items") or schema.get("additionalProperties")
            for schema in schemas
        ]
        variants = [variant for child in children if isinstance(child, dict) for variant in iter_variants(child)]
        schemas = variants or schemas
    return [key for schema in schemas for key in schema.get("properties", {})]
