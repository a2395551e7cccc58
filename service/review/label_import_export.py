"""Imports and exports review labels as JSON Lines or CSV."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError
from sqlalchemy import Row

from refuto.api import ImportSummary, ItemChange, ReviewDecision
from refuto.archive import Archive
from refuto.archive.review_queries import iter_labels
from refuto.audit.agreement.reference_labels import ReferenceLabel, read_labels
from refuto.audit.leaderboard.run_grouping import group_by
from refuto.errors import InputError
from refuto.rubrics.loaders.csv_tables import format_csv
from refuto.schema.review import ReviewLabel
from refuto.schema.run import Run
from refuto.service.review.label_alignment import LabelKey, align_labels
from refuto.service.review.review_transaction import LabelContent, ReviewTransaction, lock_review

LabelFileFormat = Literal["jsonl", "csv"]


def export_labels(archive: Archive, file_format: LabelFileFormat, visible_to: str | None = None) -> bytes:
    """Serialize all labels. If `visible_to` is set, omit other reviewers' labels on open items."""
    with archive.engine.connect() as connection:
        labels = iter_labels(connection, visible_to=visible_to)
        if file_format == "jsonl":
            return "".join(f"{label.model_dump_json()}\n" for label in labels).encode()
        rows = (list(label.model_dump(mode="json").values()) for label in labels)
        # Without the byte order mark, Excel reads the file in a legacy encoding.
        return format_csv(list(ReviewLabel.model_fields), rows).encode("utf-8-sig")


def import_labels(archive: Archive, path: Path, importer: str) -> ImportSummary:
    """Import the labels in `path` atomically. A row that refers to a stored label edits it; see `align_labels`.

    Importing a file again changes nothing. `importer` is also the reviewer of rows that specify none.
    """
    rows = [row.model_copy(update={"reviewer": row.reviewer or importer}) for row in read_labels(path)]
    runs_by_id: dict[str | None, Run] = {}
    for row in rows:
        if row.run is None:
            raise InputError(f"{row.location}: a label needs `run` to be imported.")
        if not (run := runs_by_id.get(row.run) or archive.find_run(row.run)):
            raise InputError(f"{row.location}: the archive has no run {row.run!r}.")
        runs_by_id[row.run] = run.model_copy(update={"evidence": (), "rubric": ()})
    rows_by_submission = group_by(rows, lambda row: runs_by_id[row.run].job.submission_id)
    counts: Counter[str] = Counter(added=0, edited=0, known=0)
    changes = []
    with archive.engine.begin() as connection:
        # Lock submissions in sorted order, so that two concurrent imports cannot deadlock.
        for _, submission_rows in sorted(rows_by_submission.items()):
            with lock_review(connection, runs_by_id[submission_rows[0].run]) as transaction:
                for item_rows in group_by(submission_rows, lambda row: row.criterion).values():
                    first_row = item_rows[0]
                    reason = "sample" if first_row.sampled else "import"
                    with _add_error_location(first_row):
                        item = transaction.get_or_create_item(runs_by_id[first_row.run], first_row.criterion, reason)
                    counts.update(_apply_rows(transaction, item.id, item_rows, importer))
                    changes += _list_changes(transaction, item, runs_by_id[first_row.run])
    return ImportSummary(**counts, changes=changes)


def _apply_rows(
    transaction: ReviewTransaction, item_id: int, rows: Sequence[ReferenceLabel], importer: str
) -> Iterator[str]:
    """Apply one item's `rows` in order, and yield `added`, `edited` or `known` for each."""
    stored_by_index = _find_stored_labels(rows, transaction.list_labels(item_id))
    for index, row in enumerate(rows):
        with _add_error_location(row):
            grade, note = transaction.normalize_grade(row.label), ReviewDecision(grade=row.label, note=row.note).note
        content = LabelContent(str(row.run), str(row.reviewer), grade, note, row.final, importer)
        if (stored := stored_by_index.get(index)) is None:
            transaction.add_label(item_id, content)
            yield "added"
            continue
        # A column that the file lacks keeps its value, except for the note of a grade that changes.
        kept_names = ({"final", "note"} if grade == stored.label else {"final"}) - row.model_fields_set
        content = replace(content, **{name: getattr(stored, name) for name in kept_names})
        if (stored.label, stored.note.splitlines(), stored.final) != (grade, content.note.splitlines(), content.final):
            transaction.edit_label(stored, content)
            yield "edited"
        else:
            yield "known"


def _find_stored_labels(rows: Sequence[ReferenceLabel], stored_labels: Sequence[Row[Any]]) -> Mapping[int, Row[Any]]:
    """Return the stored label that each row refers to, by the row's index."""
    stored_by_index: dict[int, Row[Any]] = {}
    for reviewer, indexes in group_by(range(len(rows)), lambda index: rows[index].reviewer).items():
        reviewer_labels = [label for label in stored_labels if label.reviewer == reviewer]
        alignment = align_labels(
            [LabelKey(_parse_timestamp(rows[index].created_at), rows[index].final) for index in indexes],
            [LabelKey(label.created_at, label.final) for label in reviewer_labels],
        )
        stored_by_index |= {indexes[row]: reviewer_labels[stored] for row, stored in alignment.items()}
    return stored_by_index


def _parse_timestamp(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).timestamp()
    return None


def _list_changes(transaction: ReviewTransaction, old_item: Row[Any], run: Run) -> list[ItemChange]:
    item = transaction.load_item(old_item.id)
    if (item.state, item.decision) == (old_item.state, old_item.decision):
        return []
    grades_by_points = {points: grade for grade, points in transaction.scale.points.items()}
    change = ItemChange(
        item=item.id,
        run=run.id,
        submission=run.submission,
        criterion=item.criterion,
        state_before=old_item.state,
        state=item.state,
        grade_before=grades_by_points.get(old_item.decision),
        grade=grades_by_points.get(item.decision),
    )
    return [change]


@contextmanager
def _add_error_location(row: ReferenceLabel) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{row.location}: note: {error.errors()[0]['msg']}.") from None
    except InputError as error:
        raise InputError(f"{row.location}: {error}") from None
