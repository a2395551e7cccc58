"""Reads reference labels: the grades that reviewers or a dataset's authors gave to criteria."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, field_validator

from refuto.errors import TaskError
from refuto.rubrics.loaders.config_loader import ConfigDocument, read_json, read_json_lines
from refuto.rubrics.loaders.csv_tables import read_table
from refuto.rubrics.loaders.xlsx_tables import read_workbook_table
from refuto.schema.base_models import InputModel
from refuto.schema.grading_scales import LEVEL_SCALE, VERDICT_SCALE
from refuto.schema.task import Name

_GRADE_COLUMNS = ("label", "verdict", "truth")


def _parse_grade(value: Any) -> str:
    text = str(value).strip().upper()
    grade = {"TRUE": "PASS", "FALSE": "FAIL"}.get(text, text.removesuffix(".0"))
    if grade not in VERDICT_SCALE.points and grade not in LEVEL_SCALE.points:
        raise ValueError(f"{value!r} is not PASS, PARTIAL or FAIL, or a level from 0 to 4.")
    return grade


class ReferenceLabel(InputModel):
    """One grade for one criterion of one submission."""

    model_config = ConfigDict(extra="ignore")

    criterion: Name
    """The criterion's id."""
    label: Annotated[str, BeforeValidator(_parse_grade), Field(validation_alias=AliasChoices(*_GRADE_COLUMNS))]
    """PASS, PARTIAL or FAIL or, for files, a level from 0 to 4."""
    run: Name | None = None
    """The id of a run of the submission. The label applies to every run of the same files."""
    task: Name | None = None
    """The task's id. Required if `run` is not set."""
    submission: str | None = None
    """The submission's name or a suffix of its path. Required if `run` is not set and the task has several."""
    reviewer: Name | None = None
    """The label's author."""
    note: Annotated[str, Field(validation_alias=AliasChoices("note", "why"))] = ""
    """The reason for the grade."""
    final: bool = False
    """Whether this label resolves a disagreement and overrides the other labels."""
    sampled: bool = False
    """Whether the criterion was sampled at random from the undisputed criteria."""
    created_at: Annotated[str, BeforeValidator(str)] = ""
    """In an export, the time of the label, by which an import identifies it."""
    location: str = ""
    """The source file and line number, for error messages."""

    @field_validator("submission")
    @classmethod
    def _strip_submission_name(cls, name: str | None) -> str | None:
        return name and name.strip()


def read_labels(path: Path) -> list[ReferenceLabel]:
    """Read labels from a CSV, Excel, JSON Lines or JSON array file, ignoring unknown columns."""
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            rows = list(read_json_lines(path))
        case ".json":
            data = read_json(path).data
            rows = [ConfigDocument(path, row) for row in (data if isinstance(data, list) else [data])]
        case ".xlsx" | ".xlsm":
            rows = read_workbook_table(path, ["criterion"])
        case _:
            rows = list(read_table(path, ["criterion"], _is_label_row))
    if not rows:
        raise TaskError(f"{path} contains no labels.")
    row_fields = [_get_nonempty_fields(row) for row in rows]
    grade_columns = [column for column in _GRADE_COLUMNS if any(column in fields for fields in row_fields)]
    # With two grade columns, one probably contains a judge's verdicts, which would be compared with themselves.
    if len(grade_columns) > 1:
        raise TaskError(
            f"{path} has both `{grade_columns[0]}` and `{grade_columns[1]}`. Keep only the one with the labels."
        )
    return [_parse_label(row, fields) for row, fields in zip(rows, row_fields, strict=True)]


def _is_label_row(cells: dict[str, str]) -> bool:
    grades = {cells.get(column, "").strip('"').upper() for column in _GRADE_COLUMNS}
    return "criterion" in cells and not grades.isdisjoint({*VERDICT_SCALE.points, *LEVEL_SCALE.points, "TRUE", "FALSE"})


def _get_nonempty_fields(row: ConfigDocument) -> dict[str, Any]:
    if not isinstance(row.data, dict):
        raise TaskError(row.format_error((), "a label is an object with `task`, `criterion` and `label`."))
    return {key.strip().lower(): value for key, value in row.data.items() if value not in (None, "")}


def _parse_label(row: ConfigDocument, fields: dict[str, Any]) -> ReferenceLabel:
    # An import distinguishes an empty cell, which clears the stored value, from a missing column, which keeps it.
    empty_values = {
        name: value for name, value in (("note", ""), ("final", False)) if name in (row.columns or row.data)
    }
    label = row.validate_as(ReferenceLabel, {**empty_values, **fields, "location": row.format_error((), "")})
    if not (label.run or label.task):
        raise TaskError(row.format_error((), "a label needs `task` or `run`."))
    return label
