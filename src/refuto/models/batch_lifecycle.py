"""Creates one provider batch and waits for its results, without ever creating it twice."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from refuto.errors import ModelError
from refuto.models.batch_journal import BatchJournal, BatchRecord
from refuto.models.endpoint import Endpoint
from refuto.models.provider_errors import ProviderCallError
from refuto.models.providers.base import MALFORMED_RESPONSE_ERRORS
from refuto.models.providers.batch_base import BatchClient, BatchRequests, BatchResults
from refuto.models.retry_policy import RetryPolicy
from refuto.models.settings import ModelSettings

T = TypeVar("T")

log = logging.getLogger(__name__)

FIRST_POLL_SECONDS = 1.0
_MAX_POLL_SECONDS = 60


class BatchLifecycle:
    """Runs the batches of one endpoint.

    A failure after which a batch may still exist is a `ModelError`. It is not retried, and the record is kept.
    """

    def __init__(self, client: BatchClient, journal: BatchJournal, endpoint: Endpoint, settings: ModelSettings) -> None:
        self._client = client
        self._journal = journal
        self._endpoint = endpoint
        self._settings = settings

    async def submit_batch(self, requests: BatchRequests) -> BatchResults:
        """Create a batch and return its results. Raise `ProviderCallError` if the provider did not accept it."""
        record = BatchRecord(request_keys=list(requests))
        self._journal.save_record(record)
        try:
            record.provider_batch_id = await _convert_malformed_response(
                self._client.create_batch(record.tag, requests)
            )
        except ProviderCallError as error:
            # After a server or network error, the batch may have been created.
            if error.is_transient and not error.is_throttled and (results := await self.resume_batch(record)):
                return results
            self._journal.delete_record(record)
            raise
        self._journal.save_record(record)
        results = await self._poll_batch(record.provider_batch_id)
        if results.batch_error.is_throttled and not results.outcomes:
            self._journal.delete_record(record)
            raise results.batch_error
        return results

    async def resume_batch(self, record: BatchRecord) -> BatchResults | None:
        """Return the results of the batch of `record`, or None if the provider never created it."""
        if record.provider_batch_id:
            return await self._poll_batch(record.provider_batch_id)

        async def find_batch_ids() -> list[str]:
            return await _convert_malformed_response(self._client.find_batch_ids(record))

        with self._convert_to_model_error():
            batch_ids: list[str] = await RetryPolicy(self._settings, lambda: 0).create_retrier()(find_batch_ids)
        for batch_id in batch_ids:
            results = await self._poll_batch(batch_id)
            if results.outcomes.keys() == set(record.request_keys):
                record.provider_batch_id = batch_id
                self._journal.save_record(record)
                return results
        self._journal.delete_record(record)
        return None

    async def _poll_batch(self, batch_id: str) -> BatchResults:
        """Wait until the batch ends. Transient errors are tolerated for `model_timeout` seconds in a row."""
        delay_seconds, last_success_time = FIRST_POLL_SECONDS, time.monotonic()
        with self._convert_to_model_error():
            while True:
                await asyncio.sleep(delay_seconds)
                delay_seconds = min(_MAX_POLL_SECONDS, delay_seconds * 1.5)
                try:
                    if results := await _convert_malformed_response(self._client.get_batch_results(batch_id)):
                        return results
                    last_success_time = time.monotonic()
                except ProviderCallError as error:
                    if error.status == 404:
                        return BatchResults({}, ProviderCallError(f"the batch {batch_id} no longer exists"))
                    if not error.is_transient or time.monotonic() - last_success_time > self._settings.model_timeout:
                        raise
                    log.warning("Polling %s will be retried: %s", batch_id, self._endpoint.redact_secrets(str(error)))

    @contextmanager
    def _convert_to_model_error(self) -> Iterator[None]:
        try:
            yield
        except ProviderCallError as error:
            raise ModelError(
                f"A batch at {self._endpoint.url} cannot be read. Run the command again to resume it. "
                f"Cause: {self._endpoint.redact_secrets(str(error))}"
            ) from None


async def _convert_malformed_response(call: Awaitable[T]) -> T:
    try:
        return await call
    except MALFORMED_RESPONSE_ERRORS as error:
        raise ProviderCallError(f"the response is not in the format of the batch API: {error!r}") from None
