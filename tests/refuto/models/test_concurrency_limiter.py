import asyncio
from contextlib import asynccontextmanager

import pytest

from refuto.errors import SpendingCapError
from refuto.models.concurrency_limiter import AdaptiveLimiter
from tests.support.model_server import ScriptedReply, make_sequence_script


@pytest.mark.slow
async def test_eighty_concurrent_calls_succeed_with_server_capacity_of_four(server, spec, request_grade):
    server.capacity = 4
    server.script = lambda request: ScriptedReply({"score": int(request.text) % 5}, delay=0.02)
    roles = ("judge", "refuter")
    grades = await asyncio.gather(*(request_grade(spec, str(n), role=roles[n % 2]) for n in range(80)))
    assert [grade.score for grade in grades] == [n % 5 for n in range(80)]
    assert len(server.requests) == 80
    assert server.rejected_count < 120  # The initial burst, and a few rejections as the limit grows again.


async def test_endpoint_limit_is_shared_by_models_and_roles(server, request_grade, client_factory):
    server.script = make_sequence_script(ScriptedReply({"score": 1}, delay=0.01))
    async with client_factory(model_concurrency=2) as client:
        calls = [request_grade(server.get_model_spec(name=f"m{n}"), role=f"r{n}", client=client) for n in range(12)]
        await asyncio.gather(*calls)
    assert server.peak_concurrency <= 2


async def measure_peak_concurrency(limiter, call_count, endpoint="a"):
    active_count, peak_count = 0, 0

    async def hold_slot():
        nonlocal active_count, peak_count
        async with limiter.acquire_slot(endpoint, None):
            active_count += 1
            peak_count = max(peak_count, active_count)
            await asyncio.sleep(0)
            active_count -= 1

    await asyncio.gather(*(hold_slot() for _ in range(call_count)))
    return peak_count


async def test_throttling_lowers_limit_of_one_endpoint_until_recovery():
    limiter = AdaptiveLimiter(8)
    async with limiter.acquire_slot("a", None):
        await limiter.record_throttle("a", 0)
    assert await measure_peak_concurrency(limiter, 8, "b") == 8
    assert await measure_peak_concurrency(limiter, 2) == 1
    assert await measure_peak_concurrency(limiter, 100) == 8


async def test_cancelled_waiter_releases_slot():
    limiter = AdaptiveLimiter(1)

    async def acquire_and_release_slot():
        async with limiter.acquire_slot("a", None):
            pass

    async with limiter.acquire_slot("a", None):
        waiting_task, admitted_task = (
            asyncio.create_task(acquire_and_release_slot()),
            asyncio.create_task(acquire_and_release_slot()),
        )
        await asyncio.sleep(0)
        waiting_task.cancel()
    admitted_task.cancel()
    assert await asyncio.wait_for(measure_peak_concurrency(limiter, 3), 30) == 1


async def test_custom_limiter_spending_cap_counts_invalid_replies(server, request_grade, client_factory, call_log):
    class CappedLimiter(AdaptiveLimiter):
        spent_usd = 0

        @asynccontextmanager
        async def acquire_slot(self, endpoint, batch):
            if batch == "nightly" and self.spent_usd >= 2:
                raise SpendingCapError("The spending cap is reached.")
            yield

        async def record_usage(self, batch, usage):
            self.spent_usd += usage.cost_usd

    call_log.batch_id = "nightly"
    server.script = make_sequence_script(ScriptedReply("no", usage=(1_000_000, 0, 0)))
    async with client_factory(limiter=CappedLimiter(1), model_prices={"scripted": (1, 5)}) as client:
        with pytest.raises(SpendingCapError):
            await request_grade(server.get_model_spec(), client=client)
    assert len(server.requests) == call_log.sum_usage_by_role()["judge"].cost_usd == 2
