"""The parsed content of a file, as picklable data that a parser worker can return."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from refuto.errors import ContentUnavailableError, SubmissionError
from refuto.utilities.text_formatting import replace_surrogates

CHUNK_CHARS = 8_000
"""The approximate chunk size for text that has no pages."""

MAX_DOCUMENT_BYTES = 1_000_000_000
"""The maximum uncompressed size of a document."""

DefectKind = Literal["hidden", "off_page", "formula_error", "stale_value"]


class UnreadableFileError(SubmissionError):
    """A file is corrupt, or its content does not match its suffix. This is not an infrastructure failure."""


class FileLimitError(UnreadableFileError):
    """A file exceeds a documented limit, so it is not retried with another reader."""

    def to_judging_error(self, name: str) -> ContentUnavailableError:
        """Return the error that leaves the file `name` unscored. A file that exceeds a limit may be valid."""
        return ContentUnavailableError(f"Refuto cannot read {name}: {self}.")


@dataclass(frozen=True, slots=True)
class DocumentDefect:
    """A defect that the reader detects from the layout or formulas, such as hidden text or a formula error."""

    kind: DefectKind
    words: str
    """The affected text or cell. The field name is a stored key."""
    why: str
    """A description of the defect. The field name is a stored key."""

    def __str__(self) -> str:
        return f"[{self.why}: {self.words}]"


@dataclass(frozen=True, slots=True)
class DocumentChunk:
    """One section of a file: a page, a slide, a range of cells or lines, a video frame or an audio clip."""

    location: str
    text: str = ""
    images: tuple[bytes, ...] = ()
    """The rendering, as JPEG. A long page has several tiles."""
    audio: bytes = b""
    """The audio clip, as MP3."""
    defects: tuple[DocumentDefect, ...] = ()


@dataclass(frozen=True, slots=True)
class ParsedDocument:
    """The summary and chunks of one file."""

    summary: str
    """The file's type and size, and any content that `chunks` omits."""
    chunks: tuple[DocumentChunk, ...] = ()
    is_supported: bool = True
    """False for a format that has no reader."""


def truncate_to_line(text: str, max_length: int = 300) -> str:
    """Collapse `text` to one line of at most `max_length` characters, ending in an ellipsis if truncated."""
    line = " ".join(replace_surrogates(text).replace("\0", " ").split())
    return line if len(line) <= max_length else line[: max_length - 1] + "…"


def group_lines(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, int, str]]:
    """Group numbered `lines` into (first number, last number, text) of about `CHUNK_CHARS`, splitting longer lines."""
    buffer: list[str] = []
    first_number = last_number = size = 0
    for number, line in lines:
        for start in range(0, len(line) or 1, CHUNK_CHARS):
            fragment = line[start : start + CHUNK_CHARS]
            if buffer and size + len(fragment) > CHUNK_CHARS:
                yield first_number, last_number, "\n".join(buffer)
                buffer, size = [], 0
            if not buffer:
                first_number = number
            buffer.append(fragment)
            last_number, size = number, size + len(fragment) + 1
    if buffer:
        yield first_number, last_number, "\n".join(buffer)


def split_into_chunks(text: str, label: str = "lines") -> tuple[DocumentChunk, ...]:
    """Split `text` into chunks with locations such as `lines 1-80`. Blank chunks are dropped."""
    numbered_lines = enumerate(text.removesuffix("\n").split("\n"), 1)
    return tuple(
        DocumentChunk(f"{label} {first}-{last}", body)
        for first, last, body in group_lines(numbered_lines)
        if body.strip()
    )
