"""Assigns review items to reviewers, and counts progress by task and by reviewer."""

from collections import defaultdict, deque

from sqlalchemy import Engine, case, func, select

from refuto.api import AssignmentRequest, ReviewerProgress, ReviewProgress, TaskProgress
from refuto.archive.database import build_insert, create_reader
from refuto.archive.review_tables import labels, review_assignments, review_items
from refuto.archive.service_tables import tokens
from refuto.errors import InputError
from refuto.service.review.item_filters import build_filter_conditions, build_labelled_condition

_IS_UNSETTLED = review_items.c.state != "settled"

_REVIEWER_NAMES_QUERY = select(tokens.c.name).where(tokens.c.role != "submitter").distinct().order_by(tokens.c.name)


def list_reviewer_names(database: Engine) -> list[str]:
    with create_reader(database).connect() as connection:
        return list(connection.scalars(_REVIEWER_NAMES_QUERY))


def assign_items(database: Engine, request: AssignmentRequest) -> int:
    """Replace the assignees of the unsettled items that match `request`, and return how many items have one.

    `request.reviewers` are used in rotation. An item gets one for each label that it lacks, and none who labelled it.
    """
    if unknown_names := sorted(set(request.reviewers) - set(list_reviewer_names(database))):
        raise InputError(f"No reviewer or admin has the name {unknown_names[0]!r}.")
    conditions = [_IS_UNSETTLED, *build_filter_conditions(request)]
    if request.items:
        conditions.append(review_items.c.id.in_(request.items))
    item_ids = select(review_items.c.id).where(*conditions)
    with database.begin() as connection:
        items = connection.execute(item_ids.add_columns(review_items.c.required_reviews).order_by("id")).all()
        reviewers_by_item = defaultdict(set)
        for label in connection.execute(select(labels.c.item, labels.c.reviewer).where(labels.c.item.in_(item_ids))):
            reviewers_by_item[label.item].add(label.reviewer)
        connection.execute(review_assignments.delete().where(review_assignments.c.item.in_(item_ids)))
        rotation, assignments = deque(dict.fromkeys(request.reviewers)), []
        for item_id, required_count in items:
            candidates = [name for name in rotation if name not in reviewers_by_item[item_id]]
            for name in candidates[: max(1, required_count - len(reviewers_by_item[item_id]))]:
                assignments.append({"item": item_id, "reviewer": name})
                rotation.remove(name)
                rotation.append(name)
        if assignments:
            connection.execute(build_insert(connection, review_assignments).on_conflict_do_nothing(), assignments)
    return len({assignment["item"] for assignment in assignments})


def measure_progress(database: Engine) -> ReviewProgress:
    """Count items by task and by reviewer. No count depends on a grade, so blind labels stay hidden."""
    task, state, assignee = review_items.c.task, review_items.c.state, review_assignments.c.reviewer
    item_counts = select(task, state, func.count()).group_by(task, state).order_by(task)
    adjudicated_item = case((labels.c.final, labels.c.item))
    label_counts = select(
        labels.c.reviewer, func.count(labels.c.item.distinct()), func.count(adjudicated_item.distinct())
    ).group_by(labels.c.reviewer)
    pending_counts = select(assignee, func.count()).join_from(review_assignments, review_items).group_by(assignee)
    pending_counts = pending_counts.where(_IS_UNSETTLED, ~build_labelled_condition(assignee))
    counts_by_task: dict[str, dict[str, int]] = defaultdict(dict)
    counts_by_reviewer: dict[str, dict[str, int]] = defaultdict(dict)
    with database.connect() as connection:
        for task_id, item_state, count in connection.execute(item_counts):
            counts_by_task[task_id][item_state] = count
        for name, labelled_count, adjudicated_count in connection.execute(label_counts):
            counts_by_reviewer[name] |= {"labelled": labelled_count, "adjudicated": adjudicated_count}
        for name, count in connection.execute(pending_counts):
            counts_by_reviewer[name]["pending"] = count
    return ReviewProgress(
        tasks=[TaskProgress(task=task_id, **counts) for task_id, counts in counts_by_task.items()],
        reviewers=[ReviewerProgress(reviewer=name, **counts) for name, counts in sorted(counts_by_reviewer.items())],
    )
