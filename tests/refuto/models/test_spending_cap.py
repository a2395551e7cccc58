import asyncio
import random

import pytest

from refuto.errors import ModelError, SpendingCapError
from refuto.models.client import ModelClient
from refuto.models.spending_cap import SpendingCapLimiter
from refuto.schema.model_call_log import Usage
from tests.support.model_server import ScriptedReply, make_sequence_script

ONE_DOLLAR_PER_CALL = (10_000, 0)
"""The price at which the scripted server's 100 input tokens cost one dollar."""


async def test_concurrent_calls_stop_at_cap(settings, server, provider, request_grade):
    spec = server.get_model_spec(provider, price=ONE_DOLLAR_PER_CALL)
    async with ModelClient(settings, spending_cap_usd=3) as client:
        calls = [request_grade(spec, f"Item {index}", client=client) for index in range(10)]
        results = await asyncio.gather(*calls, return_exceptions=True)
        errors = [result for result in results if isinstance(result, SpendingCapError)]
        assert (len(server.requests), len(errors)) == (3, 7)
        cached_index = next(index for index, result in enumerate(results) if result not in errors)
        assert (await request_grade(spec, f"Item {cached_index}", client=client)).score == 3


async def test_failed_first_call_releases_waiting_calls(settings, server, request_grade):
    server.script = make_sequence_script(ScriptedReply("Bad request.", status=400), {"score": 3})
    spec = server.get_model_spec(price=ONE_DOLLAR_PER_CALL)
    async with ModelClient(settings, spending_cap_usd=5) as client:
        calls = [request_grade(spec, f"Item {index}", client=client) for index in range(3)]
        results = await asyncio.gather(*calls, return_exceptions=True)
    assert sorted(isinstance(result, ModelError) for result in results) == [False, False, True]


async def test_unpriced_call_stops_later_calls(settings, server, request_grade):
    async with ModelClient(settings, spending_cap_usd=5) as client:
        await request_grade(server.get_model_spec(), "First", client=client)
        with pytest.raises(SpendingCapError, match="price is unknown"):
            await request_grade(server.get_model_spec(), "Second", client=client)


@pytest.mark.parametrize("seed", range(10))
async def test_equal_calls_exceed_cap_by_less_than_one_call(seed):
    generator = random.Random(seed)
    cap_usd, call_cost_usd = generator.uniform(1, 20), generator.uniform(0.5, 3)
    limiter, costs = SpendingCapLimiter(generator.randint(1, 30), cap_usd), []

    async def make_call():
        async with limiter.acquire_slot(generator.choice("ab"), None):
            for _ in range(generator.randint(0, 5)):
                await asyncio.sleep(0)
            costs.append(call_cost_usd)
            await limiter.record_usage(None, Usage(cost_usd=call_cost_usd))

    await asyncio.gather(*(make_call() for _ in range(60)), return_exceptions=True)
    assert cap_usd <= sum(costs) < cap_usd + call_cost_usd
