"""The SQL conditions that select review items: by a filter, and by who may review them."""

from sqlalchemy import ColumnElement, Text, cast, exists, func, or_, select

from refuto.api import ReviewFilter
from refuto.archive.review_tables import labels, review_assignments, review_items
from refuto.archive.run_tables import runs

_ITEM = review_items.c


def build_filter_conditions(item_filter: ReviewFilter) -> list[ColumnElement[bool]]:
    conditions = [_ITEM[name] == value for name in ("state", "task") if (value := getattr(item_filter, name))]
    for column, value in ((runs.c.id, item_filter.run), (runs.c.batch, item_filter.batch)):
        if value:
            submission_ids = select(runs.c.submission_id).where(column == value).correlate(None)
            conditions.append(_ITEM.submission_id.in_(submission_ids))
    if item_filter.criterion:
        conditions.append(_ITEM.criterion == item_filter.criterion)
    if item_filter.reason:
        conditions.append(cast(_ITEM.reasons, Text).contains(f'"{item_filter.reason}"', autoescape=True))
    if item_filter.assignee:
        conditions.append(build_assigned_condition(item_filter.assignee))
    return conditions


def build_assigned_condition(reviewer: str) -> ColumnElement[bool]:
    return _ITEM.id.in_(select(review_assignments.c.item).filter_by(reviewer=reviewer))


def build_labelled_condition(reviewer: str | ColumnElement[str]) -> ColumnElement[bool]:
    query = exists().where(labels.c.item == _ITEM.id, labels.c.reviewer == reviewer)
    return query.correlate_except(labels)


def build_unreserved_condition(state: str) -> ColumnElement[bool]:
    """Match items in `state` that need more labels than their assignees will give."""
    pending_assignments = select(func.count()).where(
        review_assignments.c.item == _ITEM.id, ~build_labelled_condition(review_assignments.c.reviewer)
    )
    pending_count = pending_assignments.correlate(review_items).scalar_subquery()
    if state == "contested":
        return pending_count == 0
    reviewer_count = select(func.count(labels.c.reviewer.distinct())).where(labels.c.item == _ITEM.id)
    needed_count = _ITEM.required_reviews - reviewer_count.correlate(review_items).scalar_subquery()
    return or_(pending_count == 0, pending_count < needed_count)
