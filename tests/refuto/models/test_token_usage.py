import pytest

from refuto.models.completion_types import TokenCounts
from refuto.models.token_usage import parse_chat_usage, parse_gemini_usage, parse_messages_usage, parse_responses_usage


@pytest.mark.parametrize(
    ("parse_usage", "usage", "expected"),
    [
        (
            parse_messages_usage,
            {"input_tokens": 60, "output_tokens": 20, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 10},
            TokenCounts(100, 20, 30, 10),
        ),
        (
            parse_responses_usage,
            {
                "input_tokens": 100,
                "output_tokens": 20,
                "input_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 10},
            },
            TokenCounts(100, 20, 30, 10),
        ),
        (
            parse_chat_usage,
            {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 30}},
            TokenCounts(100, 20, 30),
        ),
        (
            parse_gemini_usage,
            {
                "promptTokenCount": 100,
                "candidatesTokenCount": 15,
                "thoughtsTokenCount": 5,
                "cachedContentTokenCount": 30,
            },
            TokenCounts(100, 20, 30),
        ),
    ],
)
def test_totals_include_cached_and_reasoning_tokens(parse_usage, usage, expected):
    assert parse_usage(usage) == expected


@pytest.mark.parametrize(
    ("parse_usage", "usage"),
    [
        (parse_messages_usage, {"input_tokens": 7, "cache_read_input_tokens": None}),
        (parse_responses_usage, {"input_tokens": 7, "input_tokens_details": None}),
        (parse_chat_usage, {"prompt_tokens": 7, "prompt_tokens_details": None}),
        (parse_gemini_usage, {"promptTokenCount": 7, "thoughtsTokenCount": None}),
    ],
)
def test_missing_and_null_counts_default_to_zero(parse_usage, usage):
    assert parse_usage(usage) == TokenCounts(7, 0)


@pytest.mark.parametrize("parse_usage", [parse_messages_usage, parse_responses_usage])
def test_strict_parsing_rejects_missing_count_and_accepts_zero(parse_usage):
    assert parse_usage({"input_tokens": 7, "output_tokens": 0}, strict=True) == TokenCounts(7, 0)
    with pytest.raises(ValueError, match="output_tokens"):
        parse_usage({"input_tokens": 7}, strict=True)
