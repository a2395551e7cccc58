"""Model call limits that all workers share: concurrency, rate-limit pauses and batch spending caps."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar
from weakref import WeakValueDictionary

from sqlalchemy import ColumnElement, Connection, Engine, case, func, select

from refuto.archive.database import build_insert, get_database_time
from refuto.archive.run_tables import batches
from refuto.archive.service_tables import model_calls, model_endpoints, workers
from refuto.models.concurrency_limiter import AdaptiveLimiter
from refuto.models.spending_cap import SpendingState
from refuto.schema.model_call_log import Usage
from refuto.service.sql_helpers import retry_on_database_error

T = TypeVar("T")

_POLL_INTERVAL_SECONDS = 0.05


class DatabaseCallLimiter(AdaptiveLimiter):
    """Limits calls across workers by recording each active call in the `model_calls` table.

    Each worker also reduces its own concurrency after an HTTP 429, as `AdaptiveLimiter` does.
    """

    def __init__(self, database: Engine, worker_id: str, max_concurrency: int) -> None:
        super().__init__(max_concurrency)
        self._database = database
        self._worker_id = worker_id
        self._max_concurrency = max_concurrency
        # A single thread keeps writes in order, so a cancelled call's INSERT never runs after its DELETE.
        self._executor = ThreadPoolExecutor(1, "limiter")
        self._polling_locks: WeakValueDictionary[tuple[str, str | None], asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def acquire_slot(self, endpoint: str, batch: str | None) -> AsyncIterator[None]:
        call_id = secrets.token_hex(8)
        async with super().acquire_slot(endpoint, batch):
            try:
                # Only the first waiter for each endpoint and batch polls the database.
                async with self._polling_locks.setdefault((endpoint, batch), asyncio.Lock()):
                    while not await self._run_transaction(
                        lambda connection: self._try_register_call(connection, call_id, endpoint, batch)
                    ):
                        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                yield
            finally:
                delete_statement = model_calls.delete().where(model_calls.c.id == call_id)
                await self._run_transaction(lambda connection: connection.execute(delete_statement))

    async def record_throttle(self, endpoint: str, seconds: float) -> None:
        def extend_pause(connection: Connection) -> None:
            columns = model_endpoints.c
            paused_until = get_database_time(connection) + seconds
            statement = model_endpoints.update().where(columns.url == endpoint, columns.paused_until < paused_until)
            connection.execute(statement.values(paused_until=paused_until))

        await super().record_throttle(endpoint, seconds)
        await self._run_transaction(extend_pause)

    async def record_usage(self, batch: str | None, usage: Usage) -> None:
        if batch is None:
            return
        columns, cost_usd = batches.c, usage.cost_usd
        statement = batches.update().where(columns.id == batch)
        if cost_usd is None:
            statement = statement.values(unpriced=True)
        else:
            max_call_cost = case((columns.dearest_call_usd > cost_usd, columns.dearest_call_usd), else_=cost_usd)
            statement = statement.values(spent_usd=columns.spent_usd + cost_usd, dearest_call_usd=max_call_cost)
        await self._run_transaction(lambda connection: connection.execute(statement))

    async def _run_transaction(self, operation: Callable[[Connection], T]) -> T:
        @retry_on_database_error
        def run_operation() -> T:
            with self._database.begin() as connection:
                return operation(connection)

        return await asyncio.shield(asyncio.wrap_future(self._executor.submit(run_operation)))

    def _try_register_call(self, connection: Connection, call_id: str, endpoint: str, batch_id: str | None) -> bool:
        lock_statement = build_insert(connection, model_endpoints).values(url=endpoint, paused_until=0)
        lock_statement = lock_statement.on_conflict_do_update(index_elements=["url"], set_={"url": endpoint})
        is_paused = connection.scalar(
            lock_statement.returning(model_endpoints.c.paused_until > get_database_time(connection))
        )
        if batch_id and not _has_budget_for_call(connection, batch_id):
            return False
        if is_paused or _count_active_calls(connection, model_calls.c.endpoint == endpoint) >= self._max_concurrency:
            return False
        connection.execute(
            model_calls.insert().values(id=call_id, endpoint=endpoint, batch=batch_id, worker=self._worker_id)
        )
        return True


def _count_active_calls(connection: Connection, condition: ColumnElement[bool]) -> int:
    is_worker_alive = model_calls.c.worker.in_(
        select(workers.c.id).where(workers.c.expires > get_database_time(connection))
    )
    return connection.execute(select(func.count()).where(condition, is_worker_alive)).scalar_one()


def _has_budget_for_call(connection: Connection, batch_id: str) -> bool:
    """Apply `SpendingState.has_budget_for_call` to the batch's row, if the batch has a spending cap."""
    query = select(batches).where(batches.c.id == batch_id, batches.c.spending_cap_usd.is_not(None))
    if not (row := connection.execute(query.with_for_update()).first()):
        return True
    state = SpendingState(row.spending_cap_usd, row.spent_usd, row.dearest_call_usd, row.unpriced)
    return state.has_budget_for_call(_count_active_calls(connection, model_calls.c.batch == batch_id))
