"""Tests for the call limiters and reply stores of two workers that share one database."""

import asyncio
from contextlib import closing

import pytest
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from refuto.archive import Archive, database
from refuto.archive.service_tables import model_calls, model_endpoints
from refuto.service.jobs.model_call_limiter import DatabaseCallLimiter
from refuto.service.jobs.model_reply_store import DatabaseReplyStore
from refuto.service.jobs.worker_heartbeat import WorkerHeartbeat
from refuto.settings import Settings


@pytest.fixture
def engine(database_settings, tmp_path):
    with closing(Archive(Settings(store=tmp_path, **database_settings))) as archive:
        yield archive.engine


@pytest.fixture
def limiters(engine):
    for name in "ab":
        WorkerHeartbeat(engine, name, expiry_seconds=3600).send_heartbeat()
    return [DatabaseCallLimiter(engine, name, max_concurrency=2) for name in "ab"]


async def acquire_and_release_slot(limiter, endpoint):
    async with limiter.acquire_slot(endpoint, None):
        return True


async def is_waiting(task):
    return not (await asyncio.wait([task], timeout=0.3))[0]


async def test_concurrency_limit_is_shared_between_workers(engine, limiters):
    first, second = limiters
    async with first.acquire_slot("busy", None), first.acquire_slot("busy", None):
        blocked, cancelled = (asyncio.create_task(acquire_and_release_slot(second, "busy")) for _ in range(2))
        assert await acquire_and_release_slot(second, "another endpoint")
        assert await is_waiting(blocked)
        cancelled.cancel()
    assert await blocked
    with engine.connect() as connection:
        assert connection.execute(select(model_calls)).all() == []


async def test_calls_of_unregistered_worker_do_not_count_towards_limit(engine, limiters):
    first, second = limiters
    async with first.acquire_slot("left", None), first.acquire_slot("left", None):
        WorkerHeartbeat(engine, "a", expiry_seconds=3600).unregister_worker()
        assert await acquire_and_release_slot(second, "left")


async def test_throttle_pauses_calls_of_every_worker(engine, limiters):
    first, second = limiters
    async with first.acquire_slot("throttled", None):
        await first.record_throttle("throttled", 3600)
        await first.record_throttle("throttled", 0)
    paused = asyncio.create_task(acquire_and_release_slot(second, "throttled"))
    assert await is_waiting(paused)
    with engine.begin() as connection:
        connection.execute(model_endpoints.update().values(paused_until=0))
    assert await paused


@pytest.mark.slow
async def test_idle_transaction_releases_limiter_lock_and_raises_retryable_error(engine, limiters, monkeypatch):
    if engine.dialect.name == "sqlite":
        pytest.skip("SQLite is used by one process.")
    monkeypatch.setattr(database, "IDLE_TRANSACTION_TIMEOUT_SECONDS", 1)
    await acquire_and_release_slot(limiters[0], "locked")
    with engine.connect() as frozen_connection:
        frozen_connection.execute(select(model_endpoints).with_for_update())
        assert await asyncio.wait_for(acquire_and_release_slot(limiters[1], "locked"), 30)
        with pytest.raises(OperationalError):
            frozen_connection.commit()


async def test_reply_store_preserves_null_and_surrogate_characters(engine):
    await DatabaseReplyStore(engine).put("key", "first")
    reply = "null \0, half a pair \ud83d, 中文"
    await DatabaseReplyStore(engine).put("key", reply)
    assert [await DatabaseReplyStore(engine).get(key) for key in ("key", "other")] == [reply, None]
