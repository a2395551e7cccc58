"""Streams the lines of a log file, which can be compressed and in any encoding."""

import codecs
import io
import json
from collections.abc import Iterator
from pathlib import Path

from fsspec.implementations.local import LocalFileSystem

from refuto.evidence.file_tree import MEGABYTE
from refuto.harness.transcripts.logs.message_content import Record
from refuto.utilities.text_decoding import decode_text

MAX_CONVERSATION_CHARACTERS = 256 * MEGABYTE


def iter_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line that is not blank. Raise `ValueError` for one that is too long."""
    with LocalFileSystem().open(str(path), compression="infer") as raw_file:
        file = io.BufferedReader(raw_file)
        encoding = "utf-16" if file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
        reader = io.TextIOWrapper(file, encoding, "surrogateescape")
        for number, line in enumerate(iter(lambda: reader.readline(MAX_CONVERSATION_CHARACTERS + 1), ""), 1):
            check_size(len(line))
            if not line.isascii():
                line = decode_text(line.encode(errors="surrogateescape")) or line
            if line.strip():
                yield number, line


def iter_json_lines(path: Path) -> Iterator[Record]:
    """Yield the records of a file that contains one conversation. Raise `ValueError` for an invalid line."""
    total_length = 0
    for number, line in iter_lines(path):
        check_size(total_length := total_length + len(line))
        yield parse_record(number, line)


def parse_record(number: int, line: str) -> Record:
    """Return the JSON object on the line `number`. An array is taken as the `messages` of a conversation."""
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {number} is not JSON: {error.msg}") from None
    if not isinstance(record, dict | list):
        raise ValueError(f"line {number} is not a JSON object")
    return record if isinstance(record, dict) else {"messages": record}


def check_size(character_count: int) -> None:
    if character_count > MAX_CONVERSATION_CHARACTERS:
        raise ValueError(f"the conversation is larger than {MAX_CONVERSATION_CHARACTERS // MEGABYTE} MB")
