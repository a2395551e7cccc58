"""A scripted model server that also implements the batch APIs of Anthropic, OpenAI and Google.

The script runs for each request when its batch is created, so `requests` lists every request that was paid for.
"""

import json
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email import message_from_bytes

from tests.support.model_api_formats import build_response_body, parse_request
from tests.support.model_server import ModelServer

BATCH_PROVIDERS = ("anthropic", "openai", "google")
_PAGE_SIZE = 2
_RPC_CODES = {400: 3, 429: 8}


@dataclass
class ScriptedBatch:
    """A batch that the server accepted."""

    id: str
    provider: str
    tag: str | None
    responses: dict
    """By request key, the HTTP status and body."""
    is_over_quota: bool = False
    is_expired: bool = False
    created_at: float = field(default_factory=time.time)

    @property
    def created_at_text(self):
        return datetime.fromtimestamp(self.created_at, UTC).isoformat()


class BatchModelServer(ModelServer):
    """Serves `script` both directly and in batches."""

    def __init__(self, script=None):
        super().__init__(script)
        self.batches: list[ScriptedBatch] = []
        self.direct_request_count = 0
        self.is_paused = False
        """While true, every batch is reported as in progress."""
        self.max_batch_size = None
        """A larger batch exceeds the quota."""
        self.on_batch_created = lambda batch: True
        """Called before the response to a creation. If it returns false, the connection is closed instead."""
        self.read_statuses = iter(())
        """Error statuses for the next GET requests."""
        self._files = {}

    def handle_request(self, handler, content):
        path, _, query = handler.path.partition("?")
        if handler.command == "GET":
            if status := next(self.read_statuses, None):
                return handler.send_content({"error": {"message": "Cannot read."}}, status)
            body = self._read_resource(path, query)
            return handler.send_content(body or {"error": {"message": "Not found."}}, 200 if body else 404)
        if path == "/v1/files":
            form = message_from_bytes(f"Content-Type: {handler.headers['Content-Type']}\r\n\r\n".encode() + content)
            file_id = f"file-{id(form)}-{time.time_ns()}"
            self._files[file_id] = next(part.get_payload(decode=True) for part in form.walk() if part.get_filename())
            return handler.send_content({"id": file_id, "object": "file", "purpose": "batch"})
        if not path.endswith(("/batches", ":batchGenerateContent")):
            self.direct_request_count += 1
            return super().handle_request(handler, content)
        return self._create_batch(handler, path, json.loads(content))

    def _create_batch(self, handler, path, body):
        provider, tag, request_path, bodies = self._parse_creation(path, body)
        is_over_quota = len(bodies) > (self.max_batch_size or len(bodies))
        if is_over_quota and provider != "openai":  # OpenAI accepts the batch, and fails it during validation.
            return handler.send_content({"error": {"message": "Too many enqueued requests."}}, 429)
        responses = {}
        for key, request_body in {} if is_over_quota else bodies.items():
            request = parse_request(request_path, handler.get_headers(), request_body)
            if request.is_streamed or not re.fullmatch(r"[\w-]{1,64}", key):
                return handler.send_content({"error": {"message": f"Request {key} is invalid."}}, 400)
            reply = self.get_reply(request)
            responses[key] = reply.status, build_response_body(request, reply)
        with self._lock:
            self.batches.append(
                batch := ScriptedBatch(f"b{len(self.batches)}", provider, tag, responses, is_over_quota)
            )
        if self.on_batch_created(batch):
            return handler.send_content(_DESCRIBERS[provider](batch, has_ended=False))
        handler.close_connection = True
        return None

    def _parse_creation(self, path, body):
        if path == "/v1/messages/batches":
            return "anthropic", None, "/v1/messages", {item["custom_id"]: item["params"] for item in body["requests"]}
        if path == "/v1/batches":
            items = map(json.loads, self._files[body["input_file_id"]].splitlines())
            bodies = {item["custom_id"]: item["body"] for item in items}
            return "openai", body["metadata"]["tag"], body["endpoint"], bodies
        items = body["batch"]["inputConfig"]["requests"]["requests"]
        bodies = {item["metadata"]["key"]: item["request"] for item in items}
        return "google", body["batch"]["displayName"], path.replace(":batchG", ":g"), bodies

    def _read_resource(self, path, query):
        if path.endswith("/batches"):
            return self._list_batches(path, query)
        batch_id = re.search(r"/(b\d+)", path)[1]
        batch = next((batch for batch in self.batches if batch.id == batch_id), None)
        if batch and path.endswith(("/results", "/content")):
            items = _list_anthropic_results(batch) if path.endswith("/results") else _list_openai_results(batch, path)
            return b"".join(json.dumps(item).encode() + b"\n" for item in reversed(items)) + b"\n"
        return batch and _DESCRIBERS[batch.provider](batch, has_ended=not self.is_paused)

    def _list_batches(self, path, query):
        cursor = re.search(r"(?:after|after_id|pageToken)=b(\d+)", query)
        batches = self.batches[: int(cursor[1]) if cursor else None][::-1]
        items = [_DESCRIBERS[batch.provider](batch, has_ended=False) for batch in batches[:_PAGE_SIZE]]
        last_id = batches[_PAGE_SIZE - 1].id if len(batches) > _PAGE_SIZE else None
        if path.startswith("/v1beta"):
            return {"operations": items, "nextPageToken": last_id}
        return {"data": items, "has_more": last_id is not None, "last_id": last_id}


def _describe_anthropic_batch(batch, has_ended):
    counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
    return {
        "id": batch.id,
        "type": "message_batch",
        "created_at": batch.created_at_text,
        "processing_status": "ended" if has_ended else "in_progress",
        "request_counts": counts | {"succeeded" if has_ended else "processing": len(batch.responses)},
    }


def _list_anthropic_results(batch):
    def build_result(status, body):
        if batch.is_expired:
            return {"type": "expired"}
        if status == 200:
            return {"type": "succeeded", "message": body}
        error_type = "invalid_request_error" if status == 400 else "api_error"
        error = {"type": error_type, "message": body["error"]["message"]}
        return {"type": "errored", "error": {"type": "error", "error": error}}

    return [{"custom_id": key, "result": build_result(*response)} for key, response in batch.responses.items()]


def _describe_openai_batch(batch, has_ended):
    body = {"id": batch.id, "object": "batch", "created_at": int(batch.created_at), "metadata": {"tag": batch.tag}}
    if not has_ended:
        return body | {"status": "in_progress"}
    if batch.is_over_quota:
        error = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached."}
        return body | {"status": "failed", "errors": {"object": "list", "data": [error]}}
    file_ids = {"output_file_id": f"{batch.id}-output", "error_file_id": f"{batch.id}-errors"}
    return body | file_ids | {"status": "expired" if batch.is_expired else "completed"}


def _list_openai_results(batch, path):
    if batch.is_expired:
        error = {"code": "batch_expired", "message": "The completion window expired."}
        return [{"custom_id": key, "response": None, "error": error} for key in batch.responses if "-errors" in path]
    return [
        {"custom_id": key, "response": {"status_code": status, "body": body}, "error": None}
        for key, (status, body) in batch.responses.items()
        if (status == 200) == ("-output" in path)
    ]


def _describe_google_batch(batch, has_ended):
    state = "RUNNING" if not has_ended else "EXPIRED" if batch.is_expired else "SUCCEEDED"
    metadata = {"displayName": batch.tag, "createTime": batch.created_at_text, "state": f"BATCH_STATE_{state}"}
    if state == "SUCCEEDED":
        items = [
            {"metadata": {"key": key}, "response": body}
            if status == 200
            else {
                "metadata": {"key": key},
                "error": {"code": _RPC_CODES.get(status, 13), "message": body["error"]["message"]},
            }
            for key, (status, body) in reversed(batch.responses.items())
        ]
        metadata["output"] = {"inlinedResponses": {"inlinedResponses": items}}
    return {"name": f"batches/{batch.id}", "metadata": metadata}


_DESCRIBERS = {
    "anthropic": _describe_anthropic_batch,
    "openai": _describe_openai_batch,
    "google": _describe_google_batch,
}
