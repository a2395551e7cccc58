"""Moves review items from runs to submissions, for revision 0003.

Tables are reflected, so that later changes to their definitions do not affect this revision.
"""

import time
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, MetaData, Row, Table, select

from refuto.archive.review_queries import get_review_settings
from refuto.schema.grading_scales import LEVEL_SCALE, VERDICT_SCALE

_POINTS_BY_GRADE = {**VERDICT_SCALE.points, **LEVEL_SCALE.points}


def backfill_review_items(connection: Connection) -> None:
    """Merge the items that the runs of one submission have for one criterion. Every label and appeal is kept."""
    metadata = MetaData()
    metadata.reflect(connection)
    items, labels, runs, submissions = map(
        metadata.tables.__getitem__, ("review_items", "labels", "runs", "submissions")
    )
    connection.execute(labels.update().values(run=select(items.c.run).filter_by(id=labels.c.item).scalar_subquery()))
    query = select(
        *items.c["id", "run", "criterion", "reasons", "appeal", "state", "decision"],
        *runs.c["submission_id", "task", "owner"],
    ).join_from(items, runs)
    rows = connection.execute(query.order_by(runs.c.submission_id, items.c.criterion, items.c.id)).all()
    for _, group in groupby(rows, lambda row: (row.submission_id, row.criterion)):
        _merge_items(connection, metadata.tables, list(group))
    decided_ids = select(items.c.submission_id).where(items.c.decision.is_not(None))
    connection.execute(submissions.update().where(submissions.c.id.in_(decided_ids)).values(needs_rescoring=True))


def _merge_items(connection: Connection, tables: Mapping[str, Table], group: Sequence[Row[Any]]) -> None:
    items, labels = tables["review_items"], tables["labels"]
    kept_item, item_ids = group[0], [item.id for item in group]
    label_rows = connection.execute(select(labels).where(labels.c.item.in_(item_ids)).order_by(labels.c.id)).all()
    if len(group) > 1:
        connection.execute(labels.update().where(labels.c.item.in_(item_ids)).values(item=kept_item.id))
        connection.execute(items.delete().where(items.c.id.in_(item_ids[1:])))
    appealed_items = [item for item in group if item.appeal is not None]
    values = {
        **_compute_merged_state(group, label_rows),
        "submission_id": kept_item.submission_id,
        "task": kept_item.task,
        "reasons": list(dict.fromkeys(reason for item in group for reason in item.reasons)),
        "appeal": appealed_items[-1].appeal if appealed_items else None,
    }
    connection.execute(items.update().filter_by(id=kept_item.id).values(values))
    for item in appealed_items:
        appeal_values = {name: getattr(item, name) for name in ("submission_id", "run", "criterion")}
        appeal_values |= {"appellant": item.owner, "note": item.appeal, "created_at": time.time()}
        appeal_id = connection.scalar(
            tables["appeals"].insert().values(appeal_values).returning(tables["appeals"].c.id)
        )
        outcome = {"points_after": item.decision, "resolved_at": time.time()} if item.state == "settled" else {}
        connection.execute(tables["appeal_items"].insert().values(appeal=appeal_id, item=kept_item.id, **outcome))


def _compute_merged_state(group: Sequence[Row[Any]], label_rows: Sequence[Row[Any]]) -> dict[str, object]:
    """Return the `state`, `decision` and `required_reviews` of the item that replaces `group`.

    The latest decision applies. The item is contested if the decisions or labels differ, or if an appeal is pending.
    """

    def count_reviewers(item: Row[Any]) -> int:
        return len({label.reviewer for label in label_rows if label.item == item.id and not label.final})

    points_by_reviewer = {label.reviewer: _POINTS_BY_GRADE[label.label] for label in label_rows if not label.final}
    if all(item.state == "open" for item in group):
        # The policy was not stored, but an item that is still open needs more reviewers than it has.
        required_count = max(get_review_settings().reviews, *(count_reviewers(item) + 1 for item in group))
        if len(points_by_reviewer) < required_count:
            state, decision = "open", None
        elif len(set(points_by_reviewer.values())) == 1:
            state, decision = "settled", _POINTS_BY_GRADE[label_rows[-1].label]
        else:
            state, decision = "contested", None
        return {"state": state, "decision": decision, "required_reviews": required_count}
    decisions_by_item = {item.id: item.decision for item in group if item.decision is not None}
    decisions = [decisions_by_item[label.item] for label in label_rows if label.item in decisions_by_item]
    is_contested = len(set(decisions)) > 1 or any(
        item.state == "contested" or (item.state == "open" and item.appeal is not None) for item in group
    )
    return {
        "state": "contested" if is_contested else "settled",
        "decision": decisions[-1] if decisions else None,
        "required_reviews": max(1, *map(count_reviewers, group)),
    }
