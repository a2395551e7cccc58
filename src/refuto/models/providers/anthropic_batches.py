"""The client for Anthropic's Message Batches API."""

import json

import anthropic

from refuto.models.batch_journal import BatchRecord
from refuto.models.provider_errors import ProviderCallError
from refuto.models.providers.anthropic import AnthropicClient, build_body, parse_completion
from refuto.models.providers.base import convert_sdk_errors, decode_response, encode_request, remove_unset_fields
from refuto.models.providers.batch_base import (
    CLOCK_SKEW_SECONDS,
    BatchClient,
    BatchOutcome,
    BatchRequests,
    BatchResults,
    capture_outcome,
)
from refuto.models.response_events import JsonObject


class AnthropicBatchClient(AnthropicClient, BatchClient):
    """A batch has no field for a tag, so a lost batch is found by its creation time and number of requests."""

    async def create_batch(self, tag: str, requests: BatchRequests) -> str:
        items = [{"custom_id": key, "params": remove_unset_fields(build_body(*call))} for key, call in requests.items()]
        with convert_sdk_errors(anthropic):
            content = encode_request({"requests": items})
            return str(json.loads(await self._sdk.post("/v1/messages/batches", cast_to=bytes, content=content))["id"])

    async def find_batch_ids(self, record: BatchRecord) -> list[str]:
        batch_ids = []
        with convert_sdk_errors(anthropic):
            async for batch in self._sdk.messages.batches.list(limit=100):  # Newest first.
                if batch.created_at.timestamp() < record.created_at - CLOCK_SKEW_SECONDS:
                    break
                counts = batch.request_counts
                request_count = counts.processing + counts.succeeded + counts.errored + counts.canceled + counts.expired
                if request_count == len(record.request_keys):
                    batch_ids.append(batch.id)
        return batch_ids

    async def get_batch_results(self, provider_batch_id: str) -> BatchResults | None:
        with convert_sdk_errors(anthropic):
            batch = await self._sdk.messages.batches.retrieve(provider_batch_id)
            if batch.processing_status != "ended":
                return None
            # The SDK would send the API key to `results_url`, which bypasses a gateway and can name any host.
            content = await self._sdk.get(f"/v1/messages/batches/{batch.id}/results", cast_to=bytes)
        items = [json.loads(line) for line in content.splitlines() if line.strip()]
        return BatchResults({item["custom_id"]: _convert_result(item["result"]) for item in items})


def _convert_result(result: JsonObject) -> BatchOutcome:
    if result["type"] == "succeeded":
        return capture_outcome(decode_response, [result["message"]], parse_completion)
    if result["type"] == "errored":
        return ProviderCallError.from_error_object(result["error"].get("error", result["error"]))
    return ProviderCallError(f"the batch request is {result['type']}", 400 if result["type"] == "canceled" else None)
