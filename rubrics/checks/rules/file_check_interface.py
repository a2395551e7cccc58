"""The base class of check rules, and the context through which rules access files."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar, cast

from refuto.errors import ContentUnavailableError, RefutoError, TaskError
from refuto.evidence.documents.html_svg_reader import PageText
from refuto.evidence.documents.parsed_document import FileLimitError, UnreadableFileError, truncate_to_line
from refuto.evidence.documents.workbook_loader import load_workbook
from refuto.evidence.documents.workbook_parser import (
    CellAddress,
    ParsedSheet,
    ParsedWorkbook,
    format_address,
    parse_workbook,
)
from refuto.rubrics.checks.path_resolution import DirectoryLayout, belongs_to_task, normalize_confined_path
from refuto.schema.base_models import InputModel

T = TypeVar("T")
ConclusiveStatus = Literal["pass", "fail"] | None


class CheckFailedError(RefutoError):
    """The submission fails the check. The message gives the reason."""


class UnsupportedFormatError(ContentUnavailableError):
    """The check needs a format or a kind of content that has no reader, such as a scan. Its status is `unsupported`."""


@dataclass(frozen=True)
class ConvertedFile:
    """The result of converting an office file with LibreOffice, or of rendering a web page."""

    ooxml_path: Path
    """The file in OOXML format. This is the original file if it needed no conversion."""
    calculated_path: Path | None = None
    """For a workbook, a copy with recalculated formulas."""
    page_text: PageText | None = None
    """For a web page whose scripts or styles can change its text, the text that the browser displays."""


@dataclass(frozen=True)
class CheckContext:
    """File access for one evaluation of a check."""

    layout: DirectoryLayout
    base_directory: str
    """The directory that the check's paths are relative to."""
    published: bool
    """Whether to reproduce the published evaluator's behaviour."""
    converted_files: Mapping[Path, ConvertedFile | RefutoError] = field(default_factory=dict)
    """The conversion result or conversion error, by original path."""
    parse_cache: dict[tuple[object, ...], Any] = field(default_factory=dict)
    """Shared by the checks of one file, so that the file is parsed once."""
    unread_parts: list[ContentUnavailableError] = field(default_factory=list)
    """An error for each part of a file that Refuto could not read. See `CheckRule.conclusive_status`."""

    def join_base_directory(self, path: str) -> str:
        return normalize_confined_path(f"{self.base_directory}/{path}")

    def resolve_path(self, path: str, is_source: bool = False) -> Path:
        with self.attribute_read_errors(path, is_source):
            return self.layout.resolve_path(self.join_base_directory(path), is_source)

    def require_file(self, path: str, is_source: bool = False) -> Path:
        """Return the resolved path of an existing file.

        Raises:
            TaskError: The path is not a file, belongs to the task, and `published` is false.
            CheckFailedError: The path is not a file, in any other case.
        """
        resolved = self.resolve_path(path, is_source)
        if resolved.is_file():
            return resolved
        is_task_error = belongs_to_task(self.join_base_directory(path), is_source) and not self.published
        error_type = TaskError if is_task_error else CheckFailedError
        raise error_type(f"{path} {'is a folder' if resolved.is_dir() else 'is missing'}.")

    def open_file(self, path: str, opener: Callable[..., T], *arguments: object, is_source: bool = False) -> T:
        """Return the cached result of `opener(file, *arguments)`, using the OOXML conversion of `path` if any."""
        resolved = self.require_file(path, is_source)
        with self.attribute_read_errors(path, is_source):
            return self._call_cached(opener, self._get_converted_file(resolved).ooxml_path, *arguments)

    def get_page_text(self, path: str, is_source: bool = False) -> PageText | None:
        resolved = self.require_file(path, is_source)
        with self.attribute_read_errors(path, is_source):
            return self._get_converted_file(resolved).page_text

    def load_workbook(self, path: str, is_source: bool = False) -> ParsedWorkbook:
        """Return the workbook as it is displayed or, if `published`, as it is stored."""
        resolved = self.require_file(path, is_source)
        with self.attribute_read_errors(path, is_source):
            if self.published:
                return self._call_cached(parse_workbook, resolved)
            converted = self._get_converted_file(resolved)
            return self._call_cached(load_workbook, converted.ooxml_path, converted.calculated_path)

    def load_full_workbook(self, path: str, is_source: bool = False) -> ParsedWorkbook:
        """Return the workbook for a check that reads all values, adding to `unread_parts`."""
        workbook = self.load_workbook(path, is_source)
        self.unread_parts.extend(
            ContentUnavailableError(f"{path}: {describe_uncalculated_cell(sheet, min(sheet.uncalculated))}")
            for sheet in workbook.sheets
            if sheet.uncalculated
        )
        return workbook

    @contextmanager
    def attribute_read_errors(self, path: str, is_source: bool) -> Iterator[None]:
        """Add `path` to the message of an `UnreadableFileError`, and raise it as `TaskError` for a task's file."""
        try:
            yield
        except FileLimitError as error:
            raise error.to_judging_error(path) from None
        except UnreadableFileError as error:
            is_task_file = belongs_to_task(self.join_base_directory(path), is_source)
            error_type = TaskError if is_task_file else UnreadableFileError
            raise error_type(f"{path} cannot be opened: {error}.") from None

    def _get_converted_file(self, path: Path) -> ConvertedFile:
        converted = ConvertedFile(path) if self.published else self.converted_files.get(path, ConvertedFile(path))
        if isinstance(converted, RefutoError):
            raise converted
        return converted

    def _call_cached(self, function: Callable[..., T], *arguments: object) -> T:
        if (key := (function, *arguments)) not in self.parse_cache:
            self.parse_cache[key] = function(*arguments)
        return cast(T, self.parse_cache[key])


class CheckRule(InputModel):
    """Base class of check types. The fields are the check's `args`."""

    reads_values: ClassVar[bool] = False
    """Whether the rule needs a workbook's formulas to be calculated."""
    reads_page_text: ClassVar[bool] = False
    """Whether the rule needs a web page to be rendered."""
    reads_content: ClassVar[bool] = True
    """Whether the rule parses files, and so must run in the sandbox."""
    conclusive_status: ClassVar[ConclusiveStatus] = None
    """The status that holds even if `CheckContext.unread_parts` is not empty. Any other status becomes unscored."""

    doc_type: str | None = None
    """The file format, for rules that use it. Defaults to the file's suffix."""

    @abstractmethod
    def evaluate(self, context: CheckContext) -> str:
        """Return the reason why the check passes, or raise `CheckFailedError`."""

    def list_target_paths(self) -> list[str]:
        """Return the submission paths that the rule expects."""
        return []

    def list_source_paths(self) -> list[str]:
        """Return the paths of the files with which the targets are compared."""
        return []

    def list_input_files(self, context: CheckContext) -> list[Path]:
        """Return the resolved paths that the rule reads. Only these are copied into the parser's sandbox."""
        source_files = [context.resolve_path(path, is_source=True) for path in self.list_source_paths()]
        return [*source_files, *map(context.resolve_path, self.list_target_paths())]


def quote_values(values: Any) -> str:
    """Format up to 8 `values` for a message, each quoted and truncated to 80 characters."""
    items = [repr(truncate_to_line(str(value), 80)) for value in values]
    return ", ".join(items[:8]) + (f" and {len(items) - 8:,} more" if len(items) > 8 else "")


def describe_uncalculated_cell(sheet: ParsedSheet, address: CellAddress) -> str:
    return (
        f"{sheet.name}!{format_address(*address)} may depend on a function or another file that Refuto cannot "
        "calculate with. Check its formula with `excel_formula`, or use a criterion."
    )


def describe_unsupported_format(sheet: ParsedSheet, address: CellAddress) -> str:
    return (
        f"{sheet.name}!{format_address(*address)} has the number format "
        f"{quote_values([sheet.unsupported_formats[address]])}, which Refuto cannot apply. Check the cell's value."
    )
