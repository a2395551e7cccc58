"""Reads the content of a message in the formats of the Anthropic and OpenAI APIs and of ATIF."""

import base64
import mimetypes
import re
from pathlib import Path, PurePosixPath
from typing import Any

from refuto.harness.transcripts.conversation import Attachment, Turn
from refuto.utilities.path_containment import resolves_inside
from refuto.utilities.text_formatting import replace_surrogates

Record = dict[str, Any]
"""A JSON object of a log. A reader raises `LookupError`, `TypeError` or the like if its structure is wrong."""

_INJECTED_TAGS = (
    "system-reminder|ide_opened_file|local-command-[a-z]+|task-notification|teammate-message|bash-(?:input|stdout|stderr)"
    "|command-(?:name|message)|environment_context|user_instructions|turn_aborted|user_shell_command|skill"
)
_INJECTED_START_PATTERN = re.compile(rf"<({_INJECTED_TAGS})(?: [^<>]*)?>")
_INJECTED_PART_PATTERN = re.compile(r"# AGENTS\.md instructions|\[Request interrupted|<image name=|</image>$")
_MEDIA_PART_TYPES = {"image", "input_image", "image_url", "audio", "input_audio", "document", "file", "input_file"}


def list_parts(content: object) -> list[Record]:
    if isinstance(content, list):
        return [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
    return [] if content is None else [content] if isinstance(content, dict) else [{"type": "text", "text": content}]


def extract_text(content: object) -> str:
    """Return the displayed text of `content`, which excludes reasoning and tool calls."""
    parts = [part for part in list_parts(content) if part.get("type", "text").lower().endswith("text")]
    return replace_surrogates("\n".join(part.get("text") or "" for part in parts))


def parse_user_turn(content: object, log_directory: Path) -> Turn | None:
    """Return the turn that a message with the role `user` starts, or None if only a program wrote the message."""
    parts = list_parts(content)
    texts = (_remove_injected_elements(extract_text(part)).strip() for part in parts)
    message = "\n".join(text for text in texts if text and not _INJECTED_PART_PATTERN.match(text))
    attachments = [_read_attachment(part, log_directory) for part in parts if part.get("type") in _MEDIA_PART_TYPES]
    return Turn(message, attachments) if message or attachments else None


def _remove_injected_elements(text: str) -> str:
    kept_parts, position = [], 0
    while (start := _INJECTED_START_PATTERN.search(text, position)) and (
        end := text.find(end_tag := f"</{start[1]}>", start.end())
    ) >= 0:
        kept_parts.append(text[position : start.start()])
        position = end + len(end_tag)
    return "".join([*kept_parts, text[position:]])


def _read_attachment(part: Record, log_directory: Path) -> Attachment:
    source = part.get("source") or part.get(part["type"]) or part.get("image_url") or part
    fields: Record = {"url": source} if isinstance(source, str) else source
    location = fields.get("url") or fields.get("file_data") or fields.get("path") or ""
    name = fields.get("filename") or part.get("title") or ""
    media_type, content = fields.get("media_type") or f"audio/{fields.get('format')}", None
    if location.startswith("data:"):
        header, _, data = location.partition(",")
        media_type, content = header[5:].partition(";")[0], base64.b64decode(data)
    elif data := fields.get("data"):
        content = data.encode() if fields.get("type") == "text" else base64.b64decode(data)
    elif location:
        # A log is untrusted, so it cannot name a file outside its directory.
        path, name = log_directory / location, name or location
        content = path.read_bytes() if resolves_inside(path, log_directory) and path.is_file() else None
    name = re.sub(r"[^\w.-]+", "-", PurePosixPath(name.replace("\\", "/")).name)[-60:].strip(".")
    return Attachment(name or f"attachment{mimetypes.guess_extension(media_type) or ''}", content)
