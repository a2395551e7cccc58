"""The events of a log that change or reveal the files in a workspace. Paths are as the log recorded them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from refuto.harness.transcripts.patch_formats import Hunk, PatchChunk, apply_chunks, apply_hunks

_LINE_ENDING_SAMPLE_LENGTH = 4096


@dataclass(frozen=True)
class FileEvent(ABC):
    """An event about one file."""

    is_change: ClassVar[bool] = True
    determines_content: ClassVar[bool] = False
    """Whether the file's whole content is known to be right after the event."""

    path: str
    new_path: str | None = field(default=None, kw_only=True)
    """Set if the event also moves the file."""

    @abstractmethod
    def apply_to(self, content: bytes | None) -> bytes | None:
        """Return the file's content after the event. None stands for a file that does not exist.

        Raises:
            ValueError: The event cannot have happened to a file with `content`.
        """


@dataclass(frozen=True)
class WriteFile(FileEvent):
    """Creates, overwrites or, if `content` is None, deletes a file."""

    determines_content = True

    content: str | None

    def apply_to(self, content: bytes | None) -> bytes | None:
        return None if self.content is None else self.content.encode()


@dataclass(frozen=True)
class ObserveFile(FileEvent):
    """Shows a file's text, apart from its line endings and byte order mark. None shows that it does not exist."""

    is_change = False
    determines_content = True

    text: str | None

    def apply_to(self, content: bytes | None) -> bytes | None:
        actual_text = None if content is None else _normalize_text(content.decode(errors="replace"))
        if actual_text != (None if self.text is None else _normalize_text(self.text)):
            raise ValueError("the log shows other content")
        return content


@dataclass(frozen=True)
class ObserveLines(FileEvent):
    """Shows that a file exists, and the starts of some lines, by line number, apart from their indentation."""

    is_change = False

    lines: Mapping[int, str]

    def apply_to(self, content: bytes | None) -> bytes | None:
        if content is None:
            raise ValueError("the file does not exist")
        actual_lines = dict(enumerate(_normalize_text(content.decode(errors="replace")).split("\n"), 1))
        if not all(
            actual_lines.get(number, "").strip().startswith(line.strip()) for number, line in self.lines.items()
        ):
            raise ValueError("the log shows other content")
        return content


@dataclass(frozen=True)
class Replacement:
    """The arguments of a string-replacement tool."""

    old: str
    new: str
    replaces_all: bool = False

    def apply_to(self, text: str) -> str:
        match_count = text.count(self.old)
        if match_count == 0 or (match_count > 1 and not self.replaces_all):
            raise ValueError(f"the text that an edit replaced occurs {match_count} times")
        return text.replace(self.old, self.new)


@dataclass(frozen=True)
class ReplaceText(FileEvent):
    """Replaces exact strings. Replacing the empty string creates a file."""

    replacements: Sequence[Replacement]

    def apply_to(self, content: bytes | None) -> bytes | None:
        text = _decode_content(content if self.replacements[0].old else content or b"")
        for replacement in self.replacements:
            text = replacement.apply_to(text)
        return text.encode()


@dataclass(frozen=True)
class ClaudeCodeEdit(FileEvent):
    """An edit by Claude Code, which matches text with LF line endings, and writes the file's usual line ending."""

    replacements: Sequence[Replacement]
    hunks: Sequence[Hunk] = ()
    """The diff that was displayed, in which tabs can be expanded. It also shows the quotes that the tool restyled."""

    def apply_to(self, content: bytes | None) -> bytes | None:
        raw_text = _decode_content(content if self.replacements[0].old else content or b"")
        text = raw_text.replace("\r\n", "\n")
        results = list(self._iter_possible_results(text))
        if self.hunks:
            expanded_hunks = [Hunk(hunk.old_start, list(map(_expand_tabs, hunk.lines))) for hunk in self.hunks]
            displayed_text = apply_hunks(_expand_tabs(text), expanded_hunks)
            results = [result for result in results if _expand_tabs(result) == displayed_text]
            if "\t" not in text + "".join(replacement.new for replacement in self.replacements):
                results.append(displayed_text)
        if not results:
            raise ValueError("an edit does not give the result that the log shows")
        sample = raw_text[:_LINE_ENDING_SAMPLE_LENGTH]
        is_crlf = 2 * sample.count("\r\n") > sample.count("\n")
        return (results[0].replace("\r\n", "\n").replace("\n", "\r\n") if is_crlf else results[0]).encode()

    def _iter_possible_results(self, original_text: str) -> Iterator[str]:
        """Yield the result in which a deletion also removes the line break after it, and then the literal result."""
        for removes_line_break in (True, False):
            text = original_text
            try:
                for item in self.replacements:
                    is_extended = removes_line_break and not item.new and not item.old.endswith("\n")
                    old = f"{item.old}\n" if is_extended and f"{item.old}\n" in text else item.old
                    text = Replacement(old, item.new, item.replaces_all).apply_to(text)
            except ValueError:
                continue
            yield text


@dataclass(frozen=True)
class ApplyHunks(FileEvent):
    """Applies an exact unified diff."""

    hunks: Sequence[Hunk]

    def apply_to(self, content: bytes | None) -> bytes | None:
        return apply_hunks(_decode_content(content), self.hunks).encode()


@dataclass(frozen=True)
class ApplyChunks(FileEvent):
    """Applies an `Update File` section of the `apply_patch` tool."""

    chunks: Sequence[PatchChunk]

    def apply_to(self, content: bytes | None) -> bytes | None:
        return apply_chunks(_decode_content(content), self.chunks).encode()


@dataclass(frozen=True)
class RunCommand:
    """A shell command that was executed."""

    script: str
    directory: str | None = None
    has_failed: bool = False


@dataclass(frozen=True)
class ReplyWithCode:
    """A reply of an agent that has no tools, and delivers files as fenced code blocks."""

    text: str


@dataclass(frozen=True)
class UnknownChange:
    """Something that may have changed files in a way that the log does not show."""

    description: str


@dataclass(frozen=True)
class PossibleRestore:
    """A rewind, after which the files are either unchanged or as they were before the turn `turn_index`."""

    turn_index: int


WorkspaceEvent = FileEvent | RunCommand | ReplyWithCode | UnknownChange | PossibleRestore


def may_change_files(event: WorkspaceEvent) -> bool:
    return not isinstance(event, FileEvent) or event.is_change


def _decode_content(content: bytes | None) -> str:
    if content is None:
        raise ValueError("the file does not exist")
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise ValueError("the file is not UTF-8") from None


def _normalize_text(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").rstrip("\n")


def _expand_tabs(text: str) -> str:
    return text.replace("\t", "  ")
