"""Splits the body of a model response into events, for both the model clients and the model proxy."""

import json
from typing import Any

JsonObject = dict[str, Any]


def parse_events(body: bytes) -> list[JsonObject]:
    """Parse `body` as server-sent events. A JSON body, from a server that does not stream, is a single event.

    Raises:
        ValueError: An event is not valid JSON.
    """
    if not body.lstrip().startswith((b"{", b"[")):
        payloads = []
        for line in body.splitlines():
            if line.startswith(b"data:") and line[5:].strip() not in (b"", b"[DONE]"):
                payloads.append(line[5:])
            elif line.startswith(b"error:"):  # Older releases of llama-server use this field.
                payloads.append(b'{"error":%b}' % line[6:])
        body = b"[%b]" % b",".join(payloads)  # One call of the parser is faster than one per event.
    document = json.loads(body)
    return document if isinstance(document, list) else [document]


def find_event_error(event: JsonObject) -> object | None:
    """Return the error that `event` reports in the format of any provider, or None."""
    if error := event.get("error"):
        return error  # type: ignore[no-any-return]
    if event.get("type") == "error":
        return event
    container = event.get("response") or next(iter(event.get("choices") or ()), None)
    return container.get("error") or None if isinstance(container, dict) else None
