"""The interface of the clients that also implement a provider's batch API."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from typing import ClassVar

from refuto.models.batch_journal import BatchRecord
from refuto.models.completion_types import Completion, CompletionRequest
from refuto.models.provider_errors import ProviderCallError
from refuto.models.providers.base import ProviderClient

BatchRequests = Mapping[str, tuple[CompletionRequest, Set[str]]]
"""By request key, a request and its disabled features. All requests have the same model name."""
BatchOutcome = Completion | ProviderCallError

CLOCK_SKEW_SECONDS = 3600
"""The search for a batch includes batches that seem to be this much older than its record."""


@dataclass(frozen=True)
class BatchResults:
    """The results of a batch that has ended."""

    outcomes: Mapping[str, BatchOutcome]
    """By request key."""
    batch_error: ProviderCallError = field(
        default_factory=lambda: ProviderCallError("the batch ended without a result for the request")
    )
    """The outcome of each request that is not in `outcomes`."""


class BatchClient(ProviderClient):
    """Creates and reads batches. Each method makes one attempt, and raises `ProviderCallError` on any failure."""

    max_batch_bytes: ClassVar[int] = 100_000_000

    @abstractmethod
    async def create_batch(self, tag: str, requests: BatchRequests) -> str:
        """Create a batch, and return the provider's id for it."""

    @abstractmethod
    async def find_batch_ids(self, record: BatchRecord) -> list[str]:
        """Return the ids of the provider's batches that could be the one of `record`."""

    @abstractmethod
    async def get_batch_results(self, provider_batch_id: str) -> BatchResults | None:
        """Return the results, or None if the batch has not ended."""


def capture_outcome(decode: Callable[..., Completion], *arguments: object) -> BatchOutcome:
    """Return the result of `decode(*arguments)`, or the `ProviderCallError` that it raises."""
    try:
        return decode(*arguments)
    except ProviderCallError as error:
        return error
