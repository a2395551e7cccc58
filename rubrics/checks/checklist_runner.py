"""Runs a checklist.

Each check is evaluated twice, with corrected semantics and as DuMateBench's published evaluator does, so that its
result can report a difference between the two.
"""

import asyncio
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from refuto.errors import JudgingError, RefutoError, TaskError
from refuto.evidence.documents.data_table_reader import list_log_files
from refuto.evidence.documents.document_reader import DocumentReader
from refuto.evidence.documents.file_formats import FAMILY_BY_SUFFIX, OOXML_SUFFIXES, get_suffix
from refuto.evidence.documents.html_svg_reader import read_page_text
from refuto.evidence.documents.parsed_document import FileLimitError, UnreadableFileError
from refuto.evidence.documents.parser_workers import run_in_worker
from refuto.rubrics.checks.checklist_parser import Check
from refuto.rubrics.checks.comparator_interpreter import ComparatorError
from refuto.rubrics.checks.path_resolution import DirectoryLayout
from refuto.rubrics.checks.rules.file_check_interface import (
    CheckContext,
    CheckFailedError,
    CheckRule,
    ConvertedFile,
    UnsupportedFormatError,
)
from refuto.rubrics.checks.rules.format_validity_rule import get_doc_type
from refuto.schema.base_models import FrozenModel
from refuto.utilities.resource_registry import ResourceRegistry
from refuto.utilities.text_formatting import replace_surrogates

CheckStatus = Literal["pass", "fail", "unsupported", "evaluator_error"]
ConvertedFiles = Mapping[Path, ConvertedFile | RefutoError]


class CheckOutcome(FrozenModel):
    """The outcome of one evaluation of a check."""

    passed: bool
    status: CheckStatus
    """`unsupported` and `evaluator_error` are not the submission's fault, except in a published outcome."""
    detail: str
    """The reason for `status`."""
    error_code: str | None = None
    """The code of the error that left the check unscored."""


class CheckResult(CheckOutcome):
    """A check with its effective outcome: the published one with `as_published`, otherwise the corrected one."""

    id: str
    type: str
    weight: float
    description: str
    differs: bool
    """Whether the corrected outcome is `pass` or `fail`, and exactly one of the two outcomes is a pass."""
    as_published: CheckOutcome | None = None
    """The published outcome, if it is not the effective outcome and its status differs."""
    corrected: CheckOutcome | None = None
    """The corrected outcome, if it is not the effective outcome and its status differs."""

    @property
    def is_undecided(self) -> bool:
        """Whether the result gives no information about the submission. False for an error from a corrupt file."""
        return self.status not in ("pass", "fail") and (self.status == "unsupported" or self.corrected is None)


async def run_checks(
    checks: Sequence[Check],
    layout: DirectoryLayout,
    resources: ResourceRegistry,
    as_published: bool = False,
    cdn_directory: Path | None = None,
) -> list[CheckResult]:
    """Evaluate `checks` and return their results in order.

    Args:
        as_published: Whether the published outcomes are the effective ones.
        cdn_directory: See `DocumentReader.cdn_directory`.
    """
    reader = DocumentReader(resources, cdn_directory=cdn_directory)
    # Use one worker call per file: the file is parsed once, and a worker crash affects only that file's checks.
    groups: dict[tuple[str, ...] | None, list[int]] = defaultdict(list)
    for index, check in enumerate(checks):
        groups[tuple(check.list_target_paths()) if _list_input_files(check, layout) else None].append(index)
    group_outcomes = await asyncio.gather(
        *(_run_group([checks[index] for index in group], layout, reader) for group in groups.values())
    )
    outcomes = {
        index: pair
        for group, pairs in zip(groups.values(), group_outcomes, strict=True)
        for index, pair in zip(group, pairs, strict=True)
    }
    return [_build_result(check, *outcomes[index], as_published) for index, check in enumerate(checks)]


def _build_result(check: Check, corrected: CheckOutcome, published: CheckOutcome, as_published: bool) -> CheckResult:
    effective, alternative = (published, corrected) if as_published else (corrected, published)
    differs = corrected.passed != published.passed and corrected.status in ("pass", "fail")
    alternative_key = "corrected" if as_published else "as_published"
    alternative_fields = {} if corrected.status == published.status else {alternative_key: alternative}
    check_fields = {"id": check.id, "type": check.name, "weight": check.weight, "description": check.description}
    return CheckResult.model_validate(
        {**check_fields, **effective.model_dump(), "differs": differs, **alternative_fields}
    )


def _list_input_files(check: Check, layout: DirectoryLayout) -> list[Path]:
    """Return the paths that `check` parses, or none if one cannot be resolved, which `_evaluate_checks` reports."""
    with suppress(UnreadableFileError, TaskError, OSError):
        if (rule := check.build_rule()) and rule.reads_content:
            return rule.list_input_files(CheckContext(layout, check.testbed_dir, published=False))
    return []


async def _run_group(
    checks: Sequence[Check], layout: DirectoryLayout, reader: DocumentReader
) -> list[tuple[CheckOutcome, CheckOutcome]]:
    if not (input_files := [path for check in checks for path in _list_input_files(check, layout)]):
        return await asyncio.to_thread(_evaluate_checks, checks, layout, {}, {}, [])
    input_files += [log_path for path in input_files for log_path in list_log_files(path)]
    with tempfile.TemporaryDirectory(prefix="refuto-") as temp_directory:
        converted, calculated = await _convert_files(checks, layout, reader, Path(temp_directory))
        calculated = {**calculated, **await _render_pages(checks, layout, reader)}
        try:
            return await run_in_worker(_evaluate_checks, checks, layout, converted, calculated, input_files)
        except FileLimitError as error:
            judging_error = error.to_judging_error(", ".join(checks[0].list_target_paths()))
            outcome = _make_outcome("evaluator_error", str(judging_error), judging_error.error_code)
            return [(outcome, outcome)] * len(checks)


async def _convert_files(
    checks: Sequence[Check], layout: DirectoryLayout, reader: DocumentReader, temp_directory: Path
) -> tuple[ConvertedFiles, ConvertedFiles]:
    """Convert the office files of `checks`. Return them without and with formula recalculation."""
    needs_calculation: dict[Path, bool] = defaultdict(bool)
    for check in checks:
        rule = check.build_rule()
        for name, is_source in check.list_referenced_paths() if rule and rule.reads_content else ():
            with suppress(UnreadableFileError):
                is_office_file = FAMILY_BY_SUFFIX.get(get_suffix(name)) in OOXML_SUFFIXES
                if is_office_file and (path := layout.resolve_path(name, is_source)).is_file():
                    needs_calculation[path] |= bool(rule and rule.reads_values)

    async def convert_file(path: Path, calculate: bool) -> ConvertedFile | RefutoError:
        output_directory = Path(tempfile.mkdtemp(dir=temp_directory))
        try:
            if FAMILY_BY_SUFFIX[get_suffix(path)] == "xlsx":
                return ConvertedFile(*await reader.prepare_workbook(path, output_directory, calculate))
            return ConvertedFile(await reader.ensure_ooxml(path, output_directory))
        except RefutoError as error:
            return error

    converted = {path: await convert_file(path, False) for path in needs_calculation}
    calculated = {path: await convert_file(path, True) for path in needs_calculation if needs_calculation[path]}
    return converted, converted | calculated


async def _render_pages(checks: Sequence[Check], layout: DirectoryLayout, reader: DocumentReader) -> ConvertedFiles:
    """Return the displayed text of the web pages whose text `checks` read."""
    pages: dict[Path, ConvertedFile | RefutoError] = {}
    for check in checks:
        rule = check.build_rule()
        for path in _list_input_files(check, layout) if rule and rule.reads_page_text else ():
            if rule and FAMILY_BY_SUFFIX.get(get_doc_type(rule, path.name)) == "html" and path.is_file():
                try:
                    pages[path] = pages.get(path) or ConvertedFile(
                        path, page_text=await read_page_text(path, reader.resources, reader.cdn_directory)
                    )
                except RefutoError as error:
                    pages[path] = error
    return pages


def _evaluate_checks(
    checks: Sequence[Check],
    layout: DirectoryLayout,
    converted: ConvertedFiles,
    calculated: ConvertedFiles,
    input_files: Sequence[Path],
) -> list[tuple[CheckOutcome, CheckOutcome]]:
    """Return the corrected and published outcomes. `input_files` is passed so that `run_in_worker` copies the files."""
    parse_cache: dict[tuple[object, ...], object] = {}

    def evaluate_check(check: Check, published: bool) -> CheckOutcome:
        if (rule := check.build_rule()) is None:
            return _make_outcome("evaluator_error" if check.rule_type else "unsupported", "The check is malformed.")
        converted_files = calculated if rule.reads_values else converted
        context = CheckContext(layout, check.testbed_dir, published, converted_files, parse_cache)
        try:
            if rule.reads_content:
                rule.list_input_files(context)  # Raises for an unresolvable path before any file is parsed.
            return _evaluate_rule(rule, context)
        except UnreadableFileError as error:
            return _make_outcome("evaluator_error" if published else "fail", str(error))
        except UnsupportedFormatError as error:
            return _make_outcome("unsupported", str(error), error.error_code)
        except (TaskError, JudgingError) as error:
            return _make_outcome("evaluator_error", str(error), error.error_code)
        except (ComparatorError, OSError) as error:
            return _make_outcome("evaluator_error", str(error), JudgingError.error_code)

    return [(evaluate_check(check, False), evaluate_check(check, True)) for check in checks]


def _evaluate_rule(rule: CheckRule, context: CheckContext) -> CheckOutcome:
    """Return a pass or a fail, or raise `ContentUnavailableError` if unread content could reverse it."""
    try:
        outcome = _make_outcome("pass", rule.evaluate(context))
    except CheckFailedError as error:
        outcome = _make_outcome("fail", str(error))
    if context.unread_parts and outcome.status != rule.conclusive_status:
        raise context.unread_parts[0]
    return outcome


def _make_outcome(status: CheckStatus, detail: str, error_code: str | None = None) -> CheckOutcome:
    return CheckOutcome(
        passed=status == "pass", status=status, detail=replace_surrogates(detail), error_code=error_code
    )
