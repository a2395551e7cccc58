"""Finds log files, detects their formats, and streams their conversations."""

import json
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from pydantic import ValidationError
from zstandard import ZstdError

from refuto.errors import InputError
from refuto.evidence.file_tree import walk_directory
from refuto.harness.transcripts.conversation import Conversation
from refuto.harness.transcripts.logs.atif_log import parse_trajectory
from refuto.harness.transcripts.logs.chat_log import parse_chat
from refuto.harness.transcripts.logs.claude_code_log import parse_claude_code_log
from refuto.harness.transcripts.logs.codex_log import parse_codex_log
from refuto.harness.transcripts.logs.log_lines import check_size, iter_json_lines, iter_lines, parse_record
from refuto.harness.transcripts.logs.message_content import Record
from refuto.utilities.ignored_names import IGNORED_IN_SUBMISSION, is_file_manager_metadata
from refuto.utilities.text_formatting import replace_surrogates

_LOG_NAME_PATTERN = re.compile(r"(.+)\.(?:jsonl?|ndjson)(?:\.gz|\.zst)?", re.IGNORECASE)
_STRUCTURE_ERRORS = (LookupError, TypeError, AttributeError, RecursionError)
_READ_ERRORS = (ValueError, OSError, EOFError, zlib.error, ZstdError, *_STRUCTURE_ERRORS)
_MAX_DETECTION_LINES = 20


@dataclass(frozen=True)
class MalformedLog:
    """A file, or a line with one conversation, that cannot be read."""

    source: str
    reason: str
    """It quotes no content of the log."""


def list_log_files(logs_path: Path, excluded_directories: Collection[Path] = ()) -> list[Path]:
    """Return `logs_path` if it is a file, or else the JSON and JSON Lines files below it, without subagents' logs."""
    if logs_path.is_file():
        return [logs_path]
    if not logs_path.is_dir():
        raise InputError(f"{logs_path} does not exist.")
    excluded_paths = {directory.resolve() for directory in excluded_directories}

    def should_skip(entry: os.DirEntry[str]) -> bool:
        if entry.name in IGNORED_IN_SUBMISSION or is_file_manager_metadata(entry.name):
            return True
        return entry.is_dir() and (entry.name == "subagents" or Path(entry.path).resolve() in excluded_paths)

    entries = walk_directory(logs_path, should_skip)
    if not (names := sorted(name for name, entry in entries if _LOG_NAME_PATTERN.fullmatch(name) and entry.is_file())):
        raise InputError(f"{logs_path} contains no .jsonl or .json file.")
    return [logs_path / name for name in names]


def read_log(path: Path, source: str) -> Iterator[Conversation | MalformedLog]:
    """Yield each conversation in the file at `path`, which reports refer to as `source`."""
    source = replace_surrogates(source)
    try:
        yield from _read_conversations(path, source)
    except _READ_ERRORS as error:
        yield MalformedLog(source, _describe_error(error))


def _read_conversations(path: Path, source: str) -> Iterator[Conversation | MalformedLog]:
    stem = replace_surrogates(match[1] if (match := _LOG_NAME_PATTERN.fullmatch(path.name)) else path.stem)
    first_record = _find_first_record(path)
    if first_record is None:
        document = _read_document(path)
        if isinstance(document, list) and any(map(_is_conversation, document[:1])):
            yield from _parse_each(
                ((number, partial(dict, item)) for number, item in enumerate(document, 1)), path, source, stem
            )
        else:
            yield _parse_conversation(
                {"messages": document} if isinstance(document, list) else document, path, source, stem
            )
    elif _is_conversation(first_record):
        records = ((number, partial(parse_record, number, line)) for number, line in iter_lines(path))
        yield from _parse_each(records, path, source, stem)
    elif "role" in first_record:
        yield parse_chat({"messages": list(iter_json_lines(path))}, path, source, stem)
    elif "payload" in first_record or ("type" not in first_record and {"id", "timestamp"} <= first_record.keys()):
        yield parse_codex_log(iter_json_lines(path), path, source)
    elif "type" in first_record:
        yield parse_claude_code_log(iter_json_lines(path), path, source)
    else:
        raise ValueError("it is not ATIF, a Claude Code or Codex session, or a list of chat messages")


def _find_first_record(path: Path) -> Record | None:
    """Return the first valid record of a JSON Lines file, or None if the file is one JSON document."""
    for index, (number, line) in enumerate(islice(iter_lines(path), _MAX_DETECTION_LINES)):
        if index == 0 and (line.strip() == "{" or re.match(r"""\s*\[\s*(?:$|\{(?!\s*"(?:role|content)"))""", line)):
            return None
        with suppress(ValueError):
            return parse_record(number, line)
    return None


def _read_document(path: Path) -> Record | list[Record]:
    lines, total_length = [], 0
    for _, line in iter_lines(path):
        check_size(total_length := total_length + len(line))
        lines.append(line)
    document: Record | list[Record] = json.loads("".join(lines) or "[]")
    return document


def _is_conversation(record: Record) -> bool:
    return isinstance(record, dict) and ("steps" in record or "messages" in record)


def _parse_each(
    records: Iterable[tuple[int, Callable[[], Record]]], path: Path, source: str, stem: str
) -> Iterator[Conversation | MalformedLog]:
    for index, (number, load_record) in enumerate(records):
        try:
            yield _parse_conversation(load_record(), path, f"{source}:{number}", f"{stem}-{number}" if index else stem)
        except _READ_ERRORS as error:
            yield MalformedLog(f"{source}:{number}", _describe_error(error))


def _parse_conversation(record: Record, path: Path, source: str, default_id: str) -> Conversation:
    if not _is_conversation(record):
        raise ValueError("it has neither `messages` nor ATIF `steps`")
    return (parse_trajectory if "steps" in record else parse_chat)(record, path, source, default_id)


def _describe_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        details = error.errors()[0]
        return f"{'.'.join(map(str, details['loc']))}: {details['msg']}"
    if isinstance(error, KeyError):
        return f"a record lacks the key {error}"
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON: {error.msg}"
    return "a record has an unexpected structure" if isinstance(error, _STRUCTURE_ERRORS) else str(error)[:200]
