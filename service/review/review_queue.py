"""Leases review items to reviewers and records their decisions."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from typing import Any, get_args

from sqlalchemy import ColumnElement, Connection, Engine, Select, bindparam, case, func, or_, select

from refuto.api import ReviewDecision, ReviewFilter
from refuto.archive import Archive
from refuto.archive.database import create_reader, get_database_time
from refuto.archive.review_queries import ReviewSettings, iter_labels, store_review_policy
from refuto.archive.review_tables import review_assignments, review_items
from refuto.archive.run_tables import runs
from refuto.errors import NotFoundError
from refuto.schema.review import ReviewItem, ReviewLabel, ReviewState
from refuto.service.auth_tokens import Caller
from refuto.service.errors import ConflictError
from refuto.service.review import item_filters
from refuto.service.review.review_transaction import LabelContent, lock_review

item_columns = review_items.c
_ASSIGNMENTS_QUERY = select(review_assignments).where(
    review_assignments.c.item.in_(bindparam("item_ids", expanding=True))
)
_UNSETTLED_COUNTS_QUERY = (
    select(runs.c.id, func.count())
    .join_from(runs, review_items, item_columns.submission_id == runs.c.submission_id)
    .where(runs.c.id.in_(bindparam("run_ids", expanding=True)), item_columns.state != "settled")
    .group_by(runs.c.id)
)


class ReviewQueue:
    """The queue of criteria that await human review. Creating it makes `settings.reviews` the archive's policy."""

    def __init__(self, archive: Archive, settings: ReviewSettings) -> None:
        self._archive = archive
        self._database = archive.engine
        self._reader = create_reader(archive.engine)
        self._settings = settings
        with self._database.begin() as connection:
            store_review_policy(connection, settings.reviews)

    def get_item(self, item_id: int) -> ReviewItem:
        if items := self._load_items(_build_items_query(self._database).where(item_columns.id == item_id)):
            return items[0]
        raise NotFoundError(f"The review queue has no item {item_id}.")

    def list_items(self, item_filter: ReviewFilter, after_id: int = 0, limit: int | None = None) -> list[ReviewItem]:
        """List the items that match `item_filter` and whose id is greater than `after_id`, oldest first."""
        return self._load_items(_build_list_query(self._database, item_filter, limit), after_id=after_id)

    def count_items(self, item_filter: ReviewFilter, max_count: int) -> dict[ReviewState, int]:
        """Count the matching items in each state, up to `max_count`, so that a long queue does not slow down pages."""
        with self._reader.connect() as connection:
            counts = connection.execute(_build_count_query(item_filter, max_count)).one()
        return dict(zip(get_args(ReviewState), counts, strict=True))

    def count_unsettled_by_run(self, run_ids: Iterable[str]) -> dict[str, int]:
        """Return the number of unsettled items by run id. Runs that have none are omitted."""
        with self._reader.connect() as connection:
            return dict(connection.execute(_UNSETTLED_COUNTS_QUERY, {"run_ids": list(run_ids)}).all())

    def list_labels(self, caller: Caller, item: ReviewItem) -> list[ReviewLabel]:
        """List an item's labels. While the item is open, only the caller's own labels are included."""
        with self._database.connect() as connection:
            return list(iter_labels(connection, item_id=item.id, visible_to=caller.name))

    def lease_next_item(
        self,
        caller: Caller,
        after_id: int = 0,
        item_filter: ReviewFilter | None = None,
        lease_seconds: float | None = None,
    ) -> ReviewItem | None:
        """Lease the oldest item after `after_id` that matches `item_filter` and that `caller` may decide.

        Items that are assigned to `caller` come first, then those that are not reserved for others. Within each group,
        contested items come before open items. `lease_seconds` can only shorten the lease.
        """
        conditions = [item_columns.id > after_id, *item_filters.build_filter_conditions(item_filter or ReviewFilter())]
        for is_assigned, state in product((True, False), ("contested", "open")):
            query = select(item_columns.id).where(
                item_columns.state == state,
                *conditions,
                item_filters.build_assigned_condition(caller.name)
                if is_assigned
                else item_filters.build_unreserved_condition(state),
            )
            # An admin may adjudicate an item that they labelled, so that a small team is not blocked.
            if state == "open" or caller.role != "admin":
                query = query.where(~item_filters.build_labelled_condition(caller.name))
            with self._database.begin() as connection:
                query = query.where(_build_availability_filter(connection, caller)).order_by(item_columns.id).limit(1)
                next_id = query.with_for_update(skip_locked=True).correlate(None).scalar_subquery()
                leased_id = self._try_lease(connection, caller, next_id, lease_seconds)
            if leased_id:
                return self.get_item(leased_id)
        return None

    def lease_item(self, caller: Caller, item_id: int) -> ReviewItem:
        with self._database.begin() as connection:
            leased_id = self._try_lease(connection, caller, item_id)
        item = self.get_item(item_id)
        if not leased_id:
            raise ConflictError(f"{item.leased_to} is reviewing this item.")
        return item

    def release_item(self, caller: Caller, item_id: int) -> ReviewItem:
        statement = review_items.update().where(item_columns.id == item_id, item_columns.leased_to == caller.name)
        with self._database.begin() as connection:
            connection.execute(statement.values(leased_to=None, leased_until=None))
        return self.get_item(item_id)

    def record_decision(self, caller: Caller, item_id: int, decision: ReviewDecision) -> ReviewItem:
        """Add the caller's label. It is an adjudication if the item is contested or the caller adjudicated it before.

        Raises:
            ConflictError: The item has changed since `decision.revision`; or another reviewer holds the lease; or the
                item is contested, and the caller has not seen that or is a non-admin who already reviewed it.
        """
        item = self.get_item(item_id)
        run = self._archive.load_run(item.run)
        with self._database.begin() as connection, lock_review(connection, run) as transaction:
            row = transaction.load_item(item_id)
            if decision.revision not in (None, row.revision):
                raise ConflictError(
                    f"This item was decided or appealed after you opened it, and is now {row.state}. "
                    "Your grade was not saved. Reload the item to see why."
                )
            if not self._try_lease(connection, caller, item_id):
                raise ConflictError(f"{row.leased_to or 'Someone else'} is reviewing this item.")
            caller_labels = [label for label in transaction.list_labels(item_id) if label.reviewer == caller.name]
            if row.state == "contested" and caller_labels and caller.role != "admin":
                raise ConflictError("You reviewed this item, so another reviewer or an admin must adjudicate it.")
            if row.state == "contested" and row.leased_to != caller.name and decision.revision is None:
                # Otherwise a late or repeated decision would become an adjudication by accident.
                raise ConflictError("This item is now contested. Lease it and read the other reviews to adjudicate.")
            is_final = row.state == "contested" or any(label.final for label in caller_labels)
            transaction.add_label(item_id, LabelContent(run.id, caller.name, decision.grade, decision.note, is_final))
        return self.get_item(item_id)

    def _try_lease(
        self, connection: Connection, caller: Caller, item_id: int | ColumnElement[int], seconds: float | None = None
    ) -> int | None:
        expires_at = get_database_time(connection) + min(seconds or math.inf, self._settings.review_lease_seconds)
        statement = review_items.update().where(
            item_columns.id == item_id, _build_availability_filter(connection, caller)
        )
        leased_id: int | None = connection.scalar(
            statement.values(leased_to=caller.name, leased_until=expires_at).returning(item_columns.id)
        )
        return leased_id

    def _load_items(self, query: Select[Any], **parameters: object) -> list[ReviewItem]:
        with self._reader.connect() as connection:
            result = connection.execute(query, parameters)
            column_names = list(result.keys())
            rows = [dict(zip(column_names, row, strict=True)) for row in result.all()]
            assignees_by_item = defaultdict(list)
            for item_id, reviewer in connection.execute(_ASSIGNMENTS_QUERY, {"item_ids": [row["id"] for row in rows]}):
                assignees_by_item[item_id].append(reviewer)
        return [ReviewItem(**row, assignees=sorted(assignees_by_item[row["id"]])) for row in rows]


# Building the queries of a page costs more than running them, so they are cached.
@lru_cache
def _build_list_query(database: Engine, item_filter: ReviewFilter, limit: int | None) -> Select[Any]:
    conditions = [item_columns.id > bindparam("after_id"), *item_filters.build_filter_conditions(item_filter)]
    return _build_items_query(database).where(*conditions).order_by(item_columns.id).limit(limit)


@lru_cache
def _build_count_query(item_filter: ReviewFilter, max_count: int) -> Select[Any]:
    conditions = item_filters.build_filter_conditions(item_filter)
    subqueries = (
        select(item_columns.id).where(item_columns.state == state, *conditions).limit(max_count).subquery()
        for state in get_args(ReviewState)
    )
    return select(*(select(func.count()).select_from(subquery).scalar_subquery() for subquery in subqueries))


def _build_items_query(database: Engine) -> Select[Any]:
    is_leased = item_columns.leased_until > get_database_time(database)
    lease_holder = case((is_leased, item_columns.leased_to)).label("leased_to")
    names = ("id", "run", "task", "criterion", "text", "reasons", "appeal", "state", "decision", "revision")
    columns = (*(item_columns[name] for name in names), item_columns.required_reviews.label("reviews"))
    return select(*columns, lease_holder, runs.c.submission).join_from(review_items, runs)


def _build_availability_filter(connection: Connection, caller: Caller) -> ColumnElement[bool]:
    return or_(
        item_columns.leased_to.is_(None),
        item_columns.leased_to == caller.name,
        item_columns.leased_until < get_database_time(connection),
    )
