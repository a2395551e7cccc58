"""Calls through the batch API of each provider that has one."""

import asyncio

import pytest

from refuto.errors import ContextWindowError, ModelError, SpendingCapError
from refuto.models.client import ModelClient
from refuto.models.settings import ModelSettings
from tests.support.batch_model_server import BATCH_PROVIDERS, BatchModelServer
from tests.support.model_server import ScriptedReply, make_sequence_script

pytestmark = pytest.mark.slow

DIRECT_COST_USD = (100 * 10 + 20 * 50) / 1e6


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("refuto.models.batch_dispatcher.DEBOUNCE_SECONDS", 0.01)
    monkeypatch.setattr("refuto.models.batch_lifecycle.FIRST_POLL_SECONDS", 0.005)
    with BatchModelServer(lambda request: {"score": len(request.messages[0].text) % 5}) as server:
        yield server


@pytest.fixture(params=BATCH_PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture
def client_factory(settings):
    def create_client(**options):
        model_settings = ModelSettings(model_concurrency=2, reply_cache=False, model_prices={"scripted": (10, 50)})
        return ModelClient(settings, model_settings=model_settings, use_batch_api=True, **options)

    return create_client


@pytest.fixture
def request_scores(spec, request_grade, client):
    """A function that makes `count` concurrent calls, whose expected scores are 1, 2 and so on."""

    async def request_scores(count=4, client=client):
        grades = await asyncio.gather(
            *(request_grade(spec, "x" * (index + 1), client=client) for index in range(count))
        )
        return [grade.score for grade in grades]

    return request_scores


async def interrupt_after_creation(server, request_scores, client, batch_count=1):
    """Cancel the calls and close `client` once the server has `batch_count` batches."""
    async with client:
        task = asyncio.create_task(request_scores(client=client))
        while len(server.batches) < batch_count:
            await asyncio.sleep(0.005)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def test_concurrent_calls_share_one_batch_at_half_price(server, request_scores, call_log):
    assert await request_scores() == [1, 2, 3, 4]
    assert (len(server.batches), server.direct_request_count) == (1, 0)
    assert all(request.schema and request.system.startswith("Judge.") for request in server.requests)
    assert call_log.sum_usage_by_role()["judge"].cost_usd == pytest.approx(4 * DIRECT_COST_USD / 2)


async def test_failed_and_invalid_replies_are_requested_in_later_batches(server, request_scores):
    server.script = make_sequence_script(ScriptedReply(status=500), "Not JSON.", {"score": 2})
    assert await request_scores(1) == [2]
    assert len(server.batches) == 3


async def test_rejected_request_fails_only_its_own_call(server, spec, request_grade):
    server.script = lambda request: (
        ScriptedReply("prompt is too long", status=400) if "long" in request.text else {"score": 1}
    )
    error, grade = await asyncio.gather(request_grade(spec, "long"), request_grade(spec), return_exceptions=True)
    assert isinstance(error, ContextWindowError) and grade.score == 1
    assert len(server.requests) == 2


async def test_expired_requests_are_sent_again(server, request_scores):
    def expire_first_batch(batch):
        batch.is_expired = batch.id == "b0"
        return True

    server.on_batch_created = expire_first_batch
    assert await request_scores(2) == [1, 2]
    assert len(server.requests) == 4


async def test_batch_over_quota_is_split(server, request_scores):
    server.max_batch_size = 2
    assert await request_scores() == [1, 2, 3, 4]
    assert len(server.requests) == 4


async def test_lost_creation_response_does_not_create_second_batch(server, request_scores):
    server.on_batch_created = lambda batch: False
    server.read_statuses = iter([503, None, 503, 429])
    assert await request_scores() == [1, 2, 3, 4]
    assert len(server.batches) == 1


async def test_restarted_client_finds_its_batch_among_later_batches(server, request_scores, client_factory, settings):
    server.is_paused = True
    server.on_batch_created = lambda batch: False
    await interrupt_after_creation(server, request_scores, client_factory())
    [own_batch] = server.batches
    for index in range(1, 4):  # These have the same size, and fill the first page of the list.
        responses = {f"other-{key}": response for key, response in own_batch.responses.items()}
        server.batches.append(type(own_batch)(f"b{index}", own_batch.provider, "other", responses))
    server.is_paused = False
    async with client_factory() as client:
        assert await request_scores(client=client) == [1, 2, 3, 4]
        client.batch_journal.prune_delivered_requests()
    assert len(server.requests) == 4
    assert not list(settings.store.glob("provider-batches/*"))


async def test_restarted_client_resubmits_batch_that_provider_lacks(server, request_scores, client_factory):
    server.is_paused = True
    await interrupt_after_creation(server, request_scores, client_factory())
    server.batches.clear()
    server.is_paused = False
    assert await request_scores() == [1, 2, 3, 4]
    assert len(server.batches) == 1


async def test_unreadable_batch_fails_call_and_is_resumed_later(server, request_scores, client_factory):
    server.read_statuses = iter([401])
    async with client_factory() as client:
        with pytest.raises(ModelError, match="Run the command again"):
            await request_scores(1, client)
        client.batch_journal.prune_delivered_requests()
    assert await request_scores(1) == [1]
    assert len(server.requests) == 1


async def test_spending_cap_limits_batched_calls(server, spec, request_grade, client_factory):
    async with client_factory(spending_cap_usd=2.9 * DIRECT_COST_USD / 2) as client:
        calls = [request_grade(spec, f"Work {index}.", client=client) for index in range(10)]
        results = await asyncio.gather(*calls, return_exceptions=True)
    assert (len(server.requests), sum(isinstance(result, SpendingCapError) for result in results)) == (3, 7)


async def test_batches_respect_size_limit_and_larger_request_is_sent_directly(server, request_grade, monkeypatch):
    monkeypatch.setattr("refuto.models.providers.google_batches.GoogleBatchClient.max_batch_bytes", 30_000)
    texts = ["a" * 10_000, "b" * 10_000, "c" * 10_000, "d" * 30_000]
    await asyncio.gather(*(request_grade(server.get_model_spec("google"), text) for text in texts))
    assert (sorted(len(batch.responses) for batch in server.batches), server.direct_request_count) == ([1, 2], 1)


async def test_provider_without_batch_api_is_called_directly(server, request_grade, call_log):
    await request_grade(server.get_model_spec("compatible"))
    assert (server.direct_request_count, call_log.exchanges[0].usage.cost_usd) == (1, DIRECT_COST_USD)
