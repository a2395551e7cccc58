"""Calculates the token usage and cost of a model call."""

import re
from typing import TYPE_CHECKING

from refuto.models.completion_types import Completion, CompletionRequest, TokenCounts
from refuto.models.endpoint import Endpoint
from refuto.models.settings import ModelSettings
from refuto.schema.model_call_log import Usage
from refuto.schema.model_spec import ModelSpec

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

BATCH_PRICE_FACTOR = 0.5
_BYTES_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1200
_PROPRIETARY_MODEL_PATTERNS = {"anthropic": "claude-", "openai": r"gpt-\d|o\d", "google": "gemini-"}
"""Name patterns of closed-weight models. Calls to these through a gateway are priced at the vendor's list price."""
_CLOUD_PRICE_LISTS: dict[str, tuple[str, ...]] = {
    "bedrock": ("aws",),
    "vertex": ("google", "anthropic"),
    "azure": ("azure", "openai"),
    "foundry": ("anthropic",),
}
"""By cloud platform, the genai-prices providers in which a model is looked up, in order."""


def calculate_usage(
    request: CompletionRequest, completion: Completion, endpoint: Endpoint, settings: ModelSettings
) -> Usage:
    """Return the usage of one call. Token counts are estimated if the server reported none."""
    tokens = completion.tokens or _estimate_tokens(request, completion)
    cost_usd = calculate_cost(request.spec, tokens, endpoint, settings)
    return Usage(
        calls=1,
        estimated=int(completion.tokens is None),
        input_tokens=tokens.input,
        cached_tokens=tokens.cache_read,
        output_tokens=tokens.output,
        cost_usd=cost_usd * BATCH_PRICE_FACTOR if cost_usd and completion.is_batched else cost_usd,
    )


def calculate_cost(spec: ModelSpec, tokens: TokenCounts, endpoint: Endpoint, settings: ModelSettings) -> float | None:
    """Return the cost in US dollars, from `spec.price`, `settings.model_prices` or the list price, or else None."""
    if custom_prices := spec.price or settings.model_prices.get(spec.name):
        return (tokens.input * custom_prices[0] + tokens.output * custom_prices[1]) / 1e6
    list_price = find_list_price(spec.name, tokens, endpoint)
    return float(list_price.total_price) if list_price else None


def _estimate_tokens(request: CompletionRequest, completion: Completion) -> TokenCounts:
    def count_tokens(text: str) -> int:
        return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN)

    parts = [*request.parts, request.schema.text if request.schema else ""]
    input_tokens = sum(count_tokens(part) if isinstance(part, str) else _TOKENS_PER_IMAGE for part in parts)
    return TokenCounts(input_tokens, count_tokens(completion.text))


def find_list_price(model: str, tokens: TokenCounts, endpoint: Endpoint) -> "PriceCalculation | None":
    """Return the list price of `tokens` with the published data of `model`, or None if the model is unknown."""
    provider_ids = _CLOUD_PRICE_LISTS.get(endpoint.provider, (endpoint.provider,))
    provider_filters = [{"provider_id": provider_id} for provider_id in provider_ids]
    if endpoint.provider == "compatible":
        provider_filters = [] if endpoint.is_loopback else [{"provider_api_url": endpoint.url}]
        provider_filters += [
            {"provider_id": provider_id}
            for provider_id, pattern in _PROPRIETARY_MODEL_PATTERNS.items()
            if re.match(pattern, model)
        ]
    for provider_filter in provider_filters:
        import genai_prices  # The import takes 0.5 s, and local models do not need it.

        try:
            usage = genai_prices.Usage(
                input_tokens=tokens.input,
                output_tokens=tokens.output,
                cache_read_tokens=tokens.cache_read,
                cache_write_tokens=tokens.cache_write,
            )
            return genai_prices.calc_price(usage, model, **provider_filter)  # type: ignore[call-overload,no-any-return]
        except (LookupError, ValueError):  # The model is unknown, or the token counts are inconsistent.
            continue
    return None
