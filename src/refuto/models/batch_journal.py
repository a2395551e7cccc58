"""Records which provider batch contains each request, so that a restarted command does not pay for it again."""

import logging
import secrets
import time
from collections import Counter
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from refuto.utilities.atomic_write import write_file_atomically

log = logging.getLogger(__name__)

_RETENTION_SECONDS = 29 * 24 * 3600
"""The shortest time for which a provider keeps a batch's results."""


class BatchRecord(BaseModel):
    """One batch. It is written before the provider is asked to create the batch."""

    request_keys: list[str]
    tag: str = Field(default_factory=lambda: f"refuto-{secrets.token_hex(8)}", pattern=r"^refuto-[0-9a-f]+$")
    """Identifies the batch at the provider if the process died before it received `provider_batch_id`."""
    created_at: float = Field(default_factory=time.time)
    provider_batch_id: str | None = None


class BatchJournal:
    """Stores one JSON file per batch in `directory`. Results are not stored, because the provider keeps them."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._request_counts: Counter[str] = Counter()
        self._delivered_keys: set[str] = set()

    def create_request_key(self, content_hash: str) -> str:
        """Return a key of at most 64 characters. It differs for a repeated request, but not after a restart."""
        self._request_counts[content_hash] += 1
        return f"{content_hash[:48]}-{self._request_counts[content_hash]}"

    def find_record(self, request_key: str) -> BatchRecord | None:
        return self._records_by_key.get(request_key)

    def save_record(self, record: BatchRecord) -> None:
        self._records_by_key.update(dict.fromkeys(record.request_keys, record))
        write_file_atomically(self._directory / f"{record.tag}.json", record.model_dump_json())

    def delete_record(self, record: BatchRecord) -> None:
        for key in record.request_keys:
            if self._records_by_key.get(key) is record:
                del self._records_by_key[key]
        (self._directory / f"{record.tag}.json").unlink(missing_ok=True)

    def mark_delivered(self, request_key: str) -> None:
        self._delivered_keys.add(request_key)

    def prune_delivered_requests(self) -> None:
        """Delete the requests whose results were used. Call this only after their runs are archived."""
        records = {record.tag: record for key in self._delivered_keys if (record := self.find_record(key))}
        for record in records.values():
            if remaining_keys := [key for key in record.request_keys if key not in self._delivered_keys]:
                self.save_record(record.model_copy(update={"request_keys": remaining_keys}))
            else:
                self.delete_record(record)

    @cached_property
    def _records_by_key(self) -> dict[str, BatchRecord]:
        records = []
        for path in self._directory.glob("refuto-*.json"):
            try:
                record = BatchRecord.model_validate_json(path.read_bytes())
                if time.time() - record.created_at > _RETENTION_SECONDS:
                    path.unlink()
                else:
                    records.append(record)
            except (OSError, ValidationError):
                log.warning("The batch record %s cannot be read, so its requests will be sent again.", path)
        records.sort(key=lambda record: record.created_at)
        return {key: record for record in records for key in record.request_keys}
