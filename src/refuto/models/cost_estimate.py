"""Prices the model calls that a command plans to make."""

from collections.abc import Iterable
from dataclasses import dataclass

from refuto.errors import InputError
from refuto.models.completion_types import TokenCounts
from refuto.models.endpoint import Endpoint
from refuto.models.pricing import BATCH_PRICE_FACTOR, calculate_cost
from refuto.models.providers import BATCH_CLIENT_CLASS_PATHS
from refuto.models.settings import ModelSettings
from refuto.schema.model_call_log import Usage
from refuto.schema.model_spec import ModelSpec


@dataclass(frozen=True)
class PlannedCalls:
    """A number of similar calls. The token counts are those of one call."""

    count: int
    input_tokens: int
    output_tokens: int


def estimate_usage(plan: Iterable[tuple[ModelSpec, PlannedCalls]], *, use_batch_api: bool = False) -> Usage:
    """Return the total usage of `plan` without any caching. `cost_usd` is None if a model's price is unknown."""
    settings = ModelSettings()
    usages = []
    for spec, calls in plan:
        call_cost = _calculate_call_cost(spec, TokenCounts(calls.input_tokens, calls.output_tokens), settings)
        if call_cost and use_batch_api and spec.provider in BATCH_CLIENT_CLASS_PATHS:
            call_cost *= BATCH_PRICE_FACTOR
        usages.append(
            Usage(
                calls=calls.count,
                estimated=calls.count,
                input_tokens=calls.count * calls.input_tokens,
                output_tokens=calls.count * calls.output_tokens,
                cost_usd=None if call_cost is None else calls.count * call_cost,
            )
        )
    return Usage.sum_usages(usages)


def require_known_prices(specs: Iterable[ModelSpec]) -> None:
    """Raise `InputError` if a model in `specs` has no known price, so that a spending cap could not be enforced."""
    settings = ModelSettings()
    for spec in dict.fromkeys(specs):
        if _calculate_call_cost(spec, TokenCounts(1, 1), settings) is None:
            raise InputError(
                f"A spending cap needs the price of {spec}. Set `price` in its profile, or REFUTO_MODEL_PRICES."
            )


def _calculate_call_cost(spec: ModelSpec, tokens: TokenCounts, settings: ModelSettings) -> float | None:
    return calculate_cost(spec, tokens, Endpoint.from_spec(spec, settings), settings)
