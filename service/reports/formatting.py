"""Scores and costs in words, for the terminal and for pages."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from refuto.schema.model_call_log import Usage


def format_score(value: bool | float | None) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "–" if value is None else f"{value:.2f}"


def format_scores(scores: Mapping[str, bool | float | None] | None) -> str:
    if scores is None:
        return "no scores"
    return ", ".join(f"{name.replace('_', ' ')} {format_score(value)}" for name, value in scores.items())


def format_cost(cost_usd: float | None) -> str:
    return "price unknown" if cost_usd is None else f"${cost_usd:.4f}"


def format_usage(usages: Iterable["Usage"]) -> str:
    """Empty when no model was asked."""
    from refuto.schema.model_call_log import Usage

    total = Usage.sum_usages(usages)
    if not total.calls + total.replayed:
        return ""
    cache_note = f" and {total.replayed} from the cache" if total.replayed else ""
    token_count = total.input_tokens + total.output_tokens
    return f"{total.calls} model calls{cache_note}, {token_count:,} tokens, {format_cost(total.cost_usd)}"
