"""Servers that truncate a prompt without an error, and servers whose token counts only look as if they did."""

import pytest

from refuto.errors import ContextWindowError
from refuto.schema.model_messages import Message
from tests.support.model_server import ScriptedReply, make_sequence_script

SENTENCE = "The report lists each region and its totals. "
OLLAMA_FIELDS = {"system_fingerprint": "fp_ollama"}


def make_ollama_script(window, *, kept_tokens=None, fields=OLLAMA_FIELDS, characters_per_token=4):
    """Return a script that drops the oldest messages past `window` tokens, and then truncates to `kept_tokens`."""

    def respond(request):
        texts = [message.text for message in request.messages]
        counts = [len(request.system + "".join(texts[index:])) // characters_per_token for index in range(len(texts))]
        token_count = next((count for count in counts if count <= window), kept_tokens or window)
        return ScriptedReply({"score": 4}, usage=(token_count, 20, 0), fields=fields)

    return respond


@pytest.mark.parametrize(
    ("text", "window", "kept_tokens"),
    [
        ("word " * 60_000, 4096, 4096),
        (SENTENCE * 380, 4096, 4096),
        (SENTENCE * 380, 4096, 2050),
        (SENTENCE * 950, 10_000, 5002),
        ("报告列出了每个地区的总数。" * 2000, 4096, 2050),
    ],
    ids=["far_too_long", "slightly_too_long", "halved", "unusual_window", "chinese"],
)
async def test_truncated_prompt_raises_error_with_remedy(server, request_grade, call_log, text, window, kept_tokens):
    server.script = make_ollama_script(window, kept_tokens=kept_tokens, fields={})
    for _ in range(2):  # The reply must not be cached.
        with pytest.raises(ContextWindowError, match=f"prompt to {kept_tokens:,} tokens.*OLLAMA_CONTEXT_LENGTH"):
            await request_grade(server.get_model_spec(), text)
    assert len(server.requests) == call_log.sum_usage_by_role()["judge"].calls == 4


async def test_truncation_is_detected_through_every_api(server, spec, request_grade):
    server.script = make_ollama_script(4096, fields={})
    with pytest.raises(ContextWindowError, match="truncated the prompt"):
        await request_grade(spec, SENTENCE * 1000)


@pytest.mark.parametrize(
    ("first_count", "last_count", "fields"), [(300, 150, {}), (20, 355, OLLAMA_FIELDS), (400, 1, OLLAMA_FIELDS)]
)
async def test_dropped_first_message_raises_error(server, client, call_log, first_count, last_count, fields):
    server.script = make_ollama_script(4096, fields=fields)
    turns = [("user", SENTENCE * first_count), ("assistant", "More."), ("user", SENTENCE * last_count)]
    messages = [Message(role, (text,)) for role, text in turns]
    with pytest.raises(ContextWindowError, match="truncated the prompt"):
        await client.generate_text(server.get_model_spec(), "Judge.", messages, role="judge", call_log=call_log)


async def test_plausible_token_count_is_accepted_without_probe(server, request_grade):
    server.script = make_ollama_script(4096)
    assert (await request_grade(server.get_model_spec(), SENTENCE * 300)).score == 4
    assert len(server.requests) == 1


async def test_low_token_count_of_efficient_tokenizer_is_verified_and_accepted(server, request_grade):
    server.script = make_ollama_script(4096, characters_per_token=10)
    assert (await request_grade(server.get_model_spec(), SENTENCE * 600)).score == 4
    assert [request.max_tokens for request in server.requests] == [16_000, 1]


@pytest.mark.parametrize("usage", [None, (1, 1, 0), (1000, 20, 0)])
async def test_missing_or_placeholder_token_count_is_accepted(server, request_grade, usage):
    server.script = make_sequence_script(ScriptedReply({"score": 4}, usage=usage))
    assert (await request_grade(server.get_model_spec(), SENTENCE * 1000)).score == 4
    assert len(server.requests) == 1


async def test_reply_that_fills_window_is_not_retried_with_higher_limit(server, request_grade):
    server.script = make_sequence_script(ScriptedReply('{"sco', truncated=True, usage=(3900, 196, 0)))
    with pytest.raises(ContextWindowError, match="filled the context window after 3,900 input tokens"):
        await request_grade(server.get_model_spec())
    assert len(server.requests) == 1
