import genai_prices
import pytest

from tests.support.model_server import ScriptedReply, make_sequence_script


@pytest.mark.parametrize(
    ("provider", "name", "vendor"),
    [
        ("anthropic", "claude-sonnet-4-5", "anthropic"),
        ("openai", "gpt-5", "openai"),
        ("google", "gemini-2.5-pro", "google"),
        ("compatible", "gpt-5", "openai"),
    ],
)
async def test_cost_uses_list_price_and_discounts_cached_input(server, request_grade, call_log, provider, name, vendor):
    server.script = make_sequence_script(
        ScriptedReply({"score": 1}, usage=(9000, 300, 0)), ScriptedReply({"score": 1}, usage=(9000, 300, 8000))
    )
    await request_grade(server.get_model_spec(provider, name), "first", role="judge")
    await request_grade(server.get_model_spec(provider, name), "second", role="refuter")
    uncached_usage = genai_prices.Usage(input_tokens=9000, output_tokens=300)
    list_price = genai_prices.calc_price(uncached_usage, name, provider_id=vendor)
    usage = call_log.sum_usage_by_role()
    assert 0 < usage["refuter"].cost_usd < usage["judge"].cost_usd == pytest.approx(float(list_price.total_price))


async def test_open_weight_model_on_loopback_has_unknown_cost(server, request_grade, call_log):
    await request_grade(server.get_model_spec(name="gpt-oss-20b"))
    assert call_log.sum_usage_by_role()["judge"].cost_usd is None


async def test_unreported_token_counts_are_estimated_and_flagged(server, spec, request_grade, call_log):
    server.script = make_sequence_script(ScriptedReply({"score": 1}, usage=None))
    await request_grade(spec, "word " * 800)
    usage = call_log.sum_usage_by_role()["judge"]
    assert (usage.estimated, usage.output_tokens) == (1, 3)
    assert 1000 <= usage.input_tokens < 1100
