"""Reading a model's answer. Only the whole answer counts: an object inside prose may be the submission's, quoted."""

import json
import re
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError

ReplyT = TypeVar("ReplyT", bound=BaseModel)

_CODE_FENCE_PATTERN = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_MAX_REPORTED_ERRORS = 12


def parse_reply(text: str, reply_type: type[ReplyT]) -> ReplyT:
    """The validated reply, or a ValueError that tells the model what is wrong."""
    text = text.strip()
    if fence_match := _CODE_FENCE_PATTERN.fullmatch(text):
        text = fence_match[1]
    try:
        data = _DECODER.decode(text)
        value = reply_type.model_validate_json(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"The reply is not one JSON object and nothing else: {error}") from None
    except ValidationError as error:
        errors = error.errors(include_url=False)[:_MAX_REPORTED_ERRORS]
        raise ValueError(
            "\n".join(f"{_format_key_path(*detail['loc'])}: {detail['msg']}" for detail in errors)
        ) from None
    if "true" in text or "false" in text:
        _reject_booleans_as_numbers(data, value.model_dump(mode="json", by_alias=True))
    return value


def _format_key_path(*path: object) -> str:
    return ".".join(map(str, path)) or "the reply"


def _reject_booleans_as_numbers(raw: object, parsed: object, *path: object) -> None:
    """Pydantic reads `true` as 1, and its strict mode would also refuse the coercions that reply types ask for."""
    if isinstance(raw, bool) and type(parsed) in (int, float):
        raise ValueError(f"{_format_key_path(*path)}: Input should be a number, not true or false")
    if isinstance(raw, dict) and isinstance(parsed, dict):
        for key, item in raw.items():
            _reject_booleans_as_numbers(item, parsed.get(key), *path, key)
    elif isinstance(raw, list) and isinstance(parsed, list):
        for index, pair in enumerate(zip(raw, parsed, strict=False)):
            _reject_booleans_as_numbers(*pair, *path, index)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs):
        raise ValueError("An object in the reply has the same key twice.")
    return data


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number.")


_DECODER = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys, parse_constant=_reject_constant)
