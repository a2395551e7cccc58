"""The account of a run's model calls: what was said, and what it cost."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from refuto.schema.base_models import FrozenModel
from refuto.schema.model_messages import Message


class Usage(FrozenModel):
    """Tokens and money, for one call or a sum of calls."""

    calls: int = 0
    """Calls that were sent, and so paid for."""
    replayed: int = 0
    """Calls answered from the reply cache. They add no tokens and no cost."""
    estimated: int = 0
    """Calls whose tokens are estimates, because the server reported none."""
    input_tokens: int = 0
    """All input, cached tokens included."""
    cached_tokens: int = 0
    """The input that the provider read from its prompt cache."""
    output_tokens: int = 0
    """All output, reasoning included."""
    cost_usd: float | None = 0.0
    """None when the price of a model is unknown."""

    @classmethod
    def sum_usages(cls, usages: Iterable["Usage"]) -> Self:
        entries = list(usages)
        costs = [entry.cost_usd for entry in entries if entry.cost_usd is not None]
        counts = {
            name: sum(getattr(entry, name) for entry in entries) for name in cls.model_fields if name != "cost_usd"
        }
        return cls(**counts, cost_usd=sum(costs) if len(costs) == len(entries) else None)


@dataclass(frozen=True, slots=True)
class ModelExchange:
    """One request and its reply, valid or not."""

    role: str
    model: str
    sample_index: int
    system: str
    messages: tuple[Message, ...]
    reply: str
    usage: Usage


@dataclass
class ModelCallLog:
    """Collects the exchanges of one run."""

    batch_id: str | None = None
    """The batch whose spending cap the calls count against."""
    exchanges: list[ModelExchange] = field(default_factory=list)
    prompt_versions: dict[str, str] = field(default_factory=dict)
    """The version of each prompt template used, by name."""

    def sum_usage_by_role(self) -> dict[str, Usage]:
        roles = dict.fromkeys(exchange.role for exchange in self.exchanges)
        return {role: Usage.sum_usages(e.usage for e in self.exchanges if e.role == role) for role in roles}
