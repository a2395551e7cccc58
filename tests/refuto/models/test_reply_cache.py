import asyncio
import pickle
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refuto.errors import ModelError
from refuto.models.completion_types import CompletionRequest
from refuto.models.endpoint import Endpoint
from refuto.schema.base_models import InputModel
from refuto.schema.model_call_log import Usage
from refuto.schema.model_messages import Media, Message
from refuto.schema.model_spec import ModelSpec
from tests.support.model_server import ModelServer, ScriptedReply, make_sequence_script


class DocumentedGrade(InputModel):
    score: int
    """Out of four."""


async def test_samples_are_cached_separately_and_replayed_by_new_client(
    server, spec, request_grade, client_factory, call_log
):
    server.script = make_sequence_script({"score": 1}, {"score": 2}, {"score": 3})
    grades = await asyncio.gather(*(request_grade(spec, sample_index=n) for n in range(3)))
    async with client_factory() as new_client:
        assert [await request_grade(spec, sample_index=n, client=new_client) for n in range(3)] == grades
    assert sorted(grade.score for grade in grades) == [1, 2, 3]
    assert len(server.requests) == 3
    assert [exchange.usage for exchange in call_log.exchanges[3:]] == [Usage(replayed=1)] * 3


async def test_compatible_server_receives_sample_index_as_seed(server, request_grade):
    await asyncio.gather(*(request_grade(server.get_model_spec(), sample_index=n) for n in range(3)))
    assert sorted(request.seed for request in server.requests) == [0, 1, 2]


async def test_changing_any_request_parameter_misses_cache(server, request_grade):
    spec = server.get_model_spec()
    with ModelServer(server.script) as other_server:
        for _ in range(2):
            await request_grade(spec)
            await request_grade(spec, "Other work.")
            await request_grade(spec, system="Judge well.")
            await request_grade(spec, reply_type=DocumentedGrade)
            await request_grade(spec, max_tokens=500)
            await request_grade(server.get_model_spec("openai"))
            await request_grade(server.get_model_spec(name="larger"))
            await request_grade(server.get_model_spec(effort="high"))
            await request_grade(server.get_model_spec(temperature=0))
            await request_grade(other_server.get_model_spec())
    assert (len(server.requests), len(other_server.requests)) == (9, 1)


TEXT_STRATEGY = st.text("ab:1", max_size=2)
MEDIA_STRATEGY = st.builds(Media, TEXT_STRATEGY.map(str.encode), st.just("image/png"))
PARTS_STRATEGY = st.lists(TEXT_STRATEGY | MEDIA_STRATEGY, max_size=2).map(tuple)
MESSAGE_STRATEGY = st.builds(Message, st.sampled_from(["user", "assistant"]), PARTS_STRATEGY)
CONVERSATION_STRATEGY = st.lists(MESSAGE_STRATEGY, max_size=2).map(tuple)


@pytest.mark.slow
@given(st.sets(st.tuples(TEXT_STRATEGY, CONVERSATION_STRATEGY), max_size=30))
def test_different_prompts_have_different_cache_keys(prompts):
    spec, endpoint = ModelSpec(provider="openai", name="m"), Endpoint("openai", "http://127.0.0.1")
    cache_keys = {CompletionRequest(spec, *prompt, None, 0, 1).compute_cache_key(endpoint) for prompt in prompts}
    assert len(cache_keys) == len(prompts)


@pytest.mark.parametrize(
    "failed_reply",
    [ScriptedReply(status=500), {"score": 9}, ScriptedReply(refusal=True), ScriptedReply("{}", truncated=True)],
)
async def test_failed_reply_is_not_cached(server, request_grade, failed_reply):
    server.script = make_sequence_script(failed_reply)
    with pytest.raises(ModelError):
        await request_grade(server.get_model_spec())
    server.script = make_sequence_script({"score": 2})
    assert (await request_grade(server.get_model_spec())).score == 2


async def test_reply_after_retries_is_cached_under_original_request(server, request_grade):
    server.script = make_sequence_script("no", ScriptedReply("{", truncated=True), {"score": 2})
    assert await request_grade(server.get_model_spec()) == await request_grade(server.get_model_spec())
    assert len(server.requests) == 3


async def test_cached_reply_that_fails_validation_is_requested_again(server, request_grade):
    def validate_grade(grade):
        if grade.score == 4:
            raise ValueError("Too kind.")

    server.script = make_sequence_script({"score": 4}, {"score": 1})
    await request_grade(server.get_model_spec())
    assert (await request_grade(server.get_model_spec(), validate=validate_grade)).score == 1


async def test_identical_concurrent_requests_are_sent_once(server, request_grade, call_log):
    grades = await asyncio.gather(*(request_grade(server.get_model_spec()) for _ in range(20)))
    usage = call_log.sum_usage_by_role()["judge"]
    assert ({grade.score for grade in grades}, len(server.requests), usage.calls, usage.replayed) == ({3}, 1, 1, 19)


async def test_cancelling_request_does_not_cancel_identical_request(server, request_grade):
    first, second = (asyncio.ensure_future(request_grade(server.get_model_spec())) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert (await second).score == 3


async def test_disabled_cache_sends_every_request_and_writes_nothing(server, request_grade, client_factory, settings):
    async with client_factory(reply_cache=False) as client:
        await asyncio.gather(*(request_grade(server.get_model_spec(), client=client) for _ in range(2)))
    assert len(server.requests) == 2
    assert not settings.store.exists()


async def test_custom_reply_store_is_used(server, request_grade, client_factory):
    class MemoryReplyStore(dict):
        async def get(self, key):
            return super().get(key)

        async def put(self, key, reply):
            self[key] = reply

    store = MemoryReplyStore()
    for _ in range(2):
        async with client_factory(reply_store=store) as client:
            await request_grade(server.get_model_spec(), client=client)
    assert (list(store.values()), len(server.requests)) == (['{"score": 3}'], 1)


async def test_pickled_cache_entry_is_not_loaded(server, request_grade, settings):
    await request_grade(server.get_model_spec())
    with closing(sqlite3.connect(settings.store / "replies" / "cache.db")) as database, database:
        assert database.execute("SELECT value FROM Cache").fetchall() == [('{"score": 3}',)]
        database.execute("UPDATE Cache SET mode = 4, value = ?", [pickle.dumps('{"score": 4}')])
    assert (await request_grade(server.get_model_spec())).score == 3
    assert len(server.requests) == 2


async def test_corrupted_cache_logs_warning_and_returns_reply(server, request_grade, settings, caplog):
    (settings.store / "replies").mkdir(parents=True)
    (settings.store / "replies" / "cache.db").write_text("not a database" * 100)
    assert (await request_grade(server.get_model_spec())).score == 3
    assert "safe to delete" in caplog.text
