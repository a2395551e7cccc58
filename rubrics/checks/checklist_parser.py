"""Parses checklists, and maps check type names and their aliases to rule classes."""

from typing import Any

from pydantic import Field, JsonValue, ValidationError

from refuto.errors import TaskError
from refuto.rubrics.checks.path_resolution import ConfinedPath, belongs_to_task, normalize_confined_path
from refuto.rubrics.checks.rules import (
    calendar_rules,
    content_rules,
    file_presence_rules,
    format_validity_rule,
    log_rules,
    typography_rules,
    workbook_rules,
)
from refuto.rubrics.checks.rules.file_check_interface import CheckRule
from refuto.rubrics.loaders.config_loader import ConfigDocument, KeyPath, suggest_close_match
from refuto.schema.base_models import InputModel

RuleType = type[CheckRule]

RULES: dict[str, RuleType] = {
    "file_exist": file_presence_rules.FileExistsRule,
    "file_not_exist": file_presence_rules.FileAbsentRule,
    "files_unchanged": file_presence_rules.FilesUnchangedRule,
    "directory_structure": file_presence_rules.DirectoryStructureRule,
    "no_extra_files": file_presence_rules.NoExtraFilesRule,
    "file_format_valid": format_validity_rule.FormatValidRule,
    "contain": content_rules.ContainRule,
    "not_contain": content_rules.NotContainRule,
    "exact_match": content_rules.ExactMatchRule,
    "diff_contain_text": content_rules.DiffContainsRule,
    "no_unexpected_diff": content_rules.NoUnexpectedDiffRule,
    "excel_cell_value": workbook_rules.CellValueRule,
    "excel_cell_comparator": workbook_rules.CellComparatorRule,
    "excel_cell_number_tolerance": workbook_rules.CellNumberRule,
    "excel_sheet_exists": workbook_rules.SheetsExistRule,
    "excel_formula": workbook_rules.CellFormulaRule,
    "excel_cell_style": workbook_rules.CellStyleRule,
    "docx_font_style": typography_rules.WordFontStyleRule,
    "docx_paragraph_format": typography_rules.WordParagraphFormatRule,
    "pptx_text_style": typography_rules.SlideTextStyleRule,
    "calendar_no_overlap": calendar_rules.CalendarNoOverlapRule,
    "log_budget": log_rules.LogBudgetRule,
    "log_contains": log_rules.LogContainsRule,
}
_ALIASES = {"file_exists": "file_exist", "file_not_exists": "file_not_exist"}


class Check(InputModel):
    """One deterministic check."""

    id: str | None = None
    """Defaults to check_1, check_2 and so on."""
    type: str = ""
    """The check type, with or without the prefix `evaluate_`."""
    function: str | None = None
    """Overrides `type`."""
    description: str = ""
    weight: float = Field(default=1.0, ge=0, le=1e9)
    """The relative weight in the checklist score P. A DuMateBench package weights its checks equally."""
    args: dict[str, JsonValue] = Field(default_factory=dict)
    """The arguments of the check type."""
    path: str | None = None
    """Shorthand for `args.file`."""
    value: str | None = None
    """Shorthand for `args.value`."""
    testbed_dir: ConfinedPath = "."
    """The directory that the check's paths are relative to."""

    @property
    def name(self) -> str:
        return self.function or self.type

    @property
    def rule_type(self) -> RuleType | None:
        name = self.name.strip().lower().removeprefix("evaluate_")
        return RULES.get(_ALIASES.get(name, name))

    @property
    def arguments(self) -> dict[str, Any]:
        shorthand = {"file": self.path, "value": self.value}
        return {**{key: value for key, value in shorthand.items() if value is not None}, **self.args}

    def build_rule(self) -> CheckRule | None:
        """Return the rule, or None if the type is unknown or the arguments are invalid. `read_checks` reports which."""
        try:
            return self.rule_type.model_validate(self.arguments, extra="ignore") if self.rule_type else None
        except ValidationError:
            return None

    def list_target_paths(self) -> list[str]:
        """Return the submission paths that the check expects."""
        return [path for path, is_source in self.list_referenced_paths() if not belongs_to_task(path, is_source)]

    def list_source_paths(self) -> list[str]:
        """Return the task paths that the check reads."""
        return [path for path, is_source in self.list_referenced_paths() if belongs_to_task(path, is_source)]

    def list_referenced_paths(self) -> list[tuple[str, bool]]:
        """Return `(path, is_source)` for each path of the check. A source is a file that output is compared with."""
        rule = self.build_rule()
        roles = [(rule.list_target_paths(), False), (rule.list_source_paths(), True)] if rule else []
        return [
            (normalize_confined_path(f"{self.testbed_dir}/{path}"), is_source)
            for paths, is_source in roles
            for path in paths
        ]


def read_checks(document: ConfigDocument, strict: bool) -> tuple[list[Check], dict[int, str]]:
    """Return the checks of `document`, and an error message by index for each invalid check.

    Args:
        strict: Treat unknown keys as errors. False for DuMateBench packages, whose evaluator ignores unknown keys.
    """
    entries = document.data.get("checks") if isinstance(document.data, dict) else None
    if not isinstance(entries, list) or not entries:
        raise TaskError(document.format_error(["checks"], "expected a list of checks here."))
    checks, errors = [], {}
    for index, entry in enumerate(entries):
        key_path = ("checks", index)
        if isinstance(entry, dict):
            entry = {
                key: value
                for key, value in entry.items()
                if value is not None and (strict or key in Check.model_fields)
            }
        check = document.validate_as(Check, entry or {}, key_path)
        checks.append(check.model_copy(update={"id": check.id or f"check_{index + 1}"}))
        if error := _find_check_error(check, document, key_path, strict):
            errors[index] = error
    return checks, errors


def _find_check_error(check: Check, document: ConfigDocument, key_path: KeyPath, strict: bool) -> str | None:
    if check.rule_type is None:
        hint = suggest_close_match(check.name.removeprefix("evaluate_"), list(RULES))
        return document.format_error((*key_path, "type"), f"{check.name!r} is not a type of check.{hint}")
    if strict or check.build_rule() is None:
        try:
            document.validate_as(check.rule_type, check.arguments, (*key_path, "args"))
        except TaskError as error:
            return str(error)
    return None
