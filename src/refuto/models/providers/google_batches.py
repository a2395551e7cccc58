"""The client for the Gemini Batch API."""

from typing import ClassVar

from google.genai import types

from refuto.models.batch_journal import BatchRecord
from refuto.models.provider_errors import ProviderCallError
from refuto.models.providers.batch_base import (
    CLOCK_SKEW_SECONDS,
    BatchClient,
    BatchOutcome,
    BatchRequests,
    BatchResults,
    capture_outcome,
)
from refuto.models.providers.google import (
    GoogleClient,
    build_config,
    convert_google_errors,
    convert_message,
    decode_chunks,
)

_STATUSES_BY_FINAL_STATE = {
    types.JobState.JOB_STATE_SUCCEEDED: None,
    types.JobState.JOB_STATE_PARTIALLY_SUCCEEDED: None,
    types.JobState.JOB_STATE_EXPIRED: None,
    types.JobState.JOB_STATE_FAILED: None,
    types.JobState.JOB_STATE_CANCELLED: 400,
}
"""The status of the error for a request without a result. None makes the request be sent again."""
_STATUSES_BY_RPC_CODE = {1: 400, 3: 400, 5: 404, 7: 403, 8: 429, 9: 400, 11: 400, 16: 401}


class GoogleBatchClient(GoogleClient, BatchClient):
    """Sends the requests inline, which limits a batch to 20 MB."""

    max_batch_bytes: ClassVar[int] = 19_000_000

    async def create_batch(self, tag: str, requests: BatchRequests) -> str:
        inlined_requests = [
            types.InlinedRequest(
                contents=[convert_message(message) for message in request.messages],
                config=build_config(request, disabled_features),
                metadata={"key": key},
            )
            for key, (request, disabled_features) in requests.items()
        ]
        model = next(request.spec.name for request, _ in requests.values())
        with convert_google_errors():
            job = await self._sdk.aio.batches.create(model=model, src=inlined_requests, config={"display_name": tag})
        if not job.name:
            raise ProviderCallError("the response has no batch name")
        return job.name

    async def find_batch_ids(self, record: BatchRecord) -> list[str]:
        with convert_google_errors():
            async for job in await self._sdk.aio.batches.list(config={"page_size": 100}):  # Newest first.
                if job.name and job.display_name == record.tag:
                    return [job.name]
                if job.create_time and job.create_time.timestamp() < record.created_at - CLOCK_SKEW_SECONDS:
                    break
        return []

    async def get_batch_results(self, provider_batch_id: str) -> BatchResults | None:
        with convert_google_errors():
            job = await self._sdk.aio.batches.get(name=provider_batch_id)
        if job.state is None or job.state not in _STATUSES_BY_FINAL_STATE:
            return None
        items = (job.dest.inlined_responses if job.dest else None) or []
        outcomes = {item.metadata["key"]: _convert_item(item) for item in items if item.metadata}
        message = f"the batch ended as {job.state.value}, without a result for the request"
        return BatchResults(outcomes, ProviderCallError(message, _STATUSES_BY_FINAL_STATE[job.state]))


def _convert_item(item: types.InlinedResponse) -> BatchOutcome:
    if item.error:
        code = item.error.code or 0
        status = code if code >= 400 else _STATUSES_BY_RPC_CODE.get(code, 500)
        return ProviderCallError(f"error {status} in the batch: {item.error.message}", status)
    return capture_outcome(decode_chunks, [item.response] if item.response else [])
