"""A run's prompts and replies, as JSON lines."""

import json
from collections.abc import Iterable

from refuto.archive.blob_store import BlobStore
from refuto.schema.model_call_log import ModelExchange
from refuto.schema.model_messages import Media


def store_transcript(exchanges: Iterable[ModelExchange], blobs: BlobStore) -> str | None:
    """Store a line for each exchange. Images and sounds appear as the hash of their own blob."""
    media_references: dict[Media, dict[str, str]] = {}

    def store_media(media: Media) -> dict[str, str]:
        if media not in media_references:
            media_references[media] = {"sha256": blobs.put_bytes(media.data), "media_type": media.media_type}
        return media_references[media]

    lines = [
        json.dumps(
            {
                "role": exchange.role,
                "model": exchange.model,
                "sample": exchange.sample_index,
                "system": exchange.system,
                "messages": [{"role": message.role, "parts": message.parts} for message in exchange.messages],
                "reply": exchange.reply,
                "usage": exchange.usage.model_dump(),
            },
            default=store_media,
        )
        for exchange in exchanges
    ]
    return blobs.put_bytes("\n".join(lines).encode()) if lines else None
