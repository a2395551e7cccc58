"""The client for OpenAI's Batch API."""

import json

import openai
from openai.types import Batch

from refuto.models.batch_journal import BatchRecord
from refuto.models.provider_errors import ProviderCallError
from refuto.models.providers.base import convert_sdk_errors, decode_response, encode_request, remove_unset_fields
from refuto.models.providers.batch_base import (
    CLOCK_SKEW_SECONDS,
    BatchClient,
    BatchOutcome,
    BatchRequests,
    BatchResults,
    capture_outcome,
)
from refuto.models.providers.openai import OpenAIClient, build_body, parse_completion
from refuto.models.response_events import JsonObject


class OpenAIBatchClient(OpenAIClient, BatchClient):
    """Uploads the requests as a JSONL file, and downloads the results as files."""

    async def create_batch(self, tag: str, requests: BatchRequests) -> str:
        route = {"method": "POST", "url": "/v1/responses"}
        content = b"".join(
            encode_request({"custom_id": key, **route, "body": remove_unset_fields(build_body(*call))}) + b"\n"
            for key, call in requests.items()
        )
        with convert_sdk_errors(openai):
            file = await self._sdk.files.create(file=(f"{tag}.jsonl", content), purpose="batch")
            batch = await self._sdk.batches.create(
                input_file_id=file.id, endpoint="/v1/responses", completion_window="24h", metadata={"tag": tag}
            )
        return batch.id

    async def find_batch_ids(self, record: BatchRecord) -> list[str]:
        with convert_sdk_errors(openai):
            async for batch in self._sdk.batches.list(limit=100):  # Newest first.
                if (batch.metadata or {}).get("tag") == record.tag:
                    return [batch.id]
                if batch.created_at < record.created_at - CLOCK_SKEW_SECONDS:
                    break
        return []

    async def get_batch_results(self, provider_batch_id: str) -> BatchResults | None:
        with convert_sdk_errors(openai):
            batch = await self._sdk.batches.retrieve(provider_batch_id)
            if batch.status not in ("completed", "failed", "expired", "cancelled"):
                return None
            file_ids = filter(None, [batch.output_file_id, batch.error_file_id])
            contents = [(await self._sdk.files.content(file_id)).content for file_id in file_ids]
        items = [json.loads(line) for content in contents for line in content.splitlines() if line.strip()]
        return BatchResults({item["custom_id"]: _convert_item(item) for item in items}, _describe_batch_error(batch))


def _convert_item(item: JsonObject) -> BatchOutcome:
    if not (response := item.get("response")):
        is_cancelled = item["error"].get("code") == "batch_cancelled"
        return ProviderCallError(f"the batch request failed: {item['error']}", 400 if is_cancelled else None)
    if (status := response["status_code"]) != 200:
        return ProviderCallError(f"HTTP {status}: {json.dumps(response['body'])}", status)
    return capture_outcome(decode_response, [response["body"]], parse_completion)


def _describe_batch_error(batch: Batch) -> ProviderCallError:
    errors = (batch.errors.data if batch.errors else None) or []
    message = " ".join([f"the batch is {batch.status}.", *(f"{error.code}: {error.message}" for error in errors)])
    if any(error.code == "token_limit_exceeded" for error in errors):  # The quota of enqueued tokens is full.
        return ProviderCallError(message, 429)
    return ProviderCallError(message, 400 if batch.status in ("failed", "cancelled") else None)
