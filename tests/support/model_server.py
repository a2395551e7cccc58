"""A scripted model server on loopback that supports the API formats of all four providers.

    with ModelServer(lambda request: {"verdict": "PASS"}) as server:
        spec = server.get_model_spec("anthropic")                # for this process
        subprocess.run(["refuto", ..., *server.get_cli_args()])  # for a subprocess
        server.requests[0].text

A script returns a dict, list or Pydantic model (sent as JSON), a string (sent unchanged) or a `ScriptedReply`.
It runs in the request's thread, so it may block. The first exception that it raises is re-raised on exit.
The reply is streamed if the request asks for a stream.
"""

import json
import os
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pydantic import BaseModel

from refuto.schema.model_spec import ModelSpec
from tests.support.model_api_formats import RecordedModelRequest, build_response_body, parse_request
from tests.support.model_event_streams import build_error_event, encode_event, generate_events

__all__ = ["FAKE_API_KEYS", "PROVIDERS", "ModelServer", "RecordedModelRequest", "ScriptedReply", "make_sequence_script"]

PROVIDERS = ("anthropic", "openai", "google", "compatible")
FAKE_API_KEYS = {
    "ANTHROPIC_API_KEY": "fake-key-ant",
    "OPENAI_API_KEY": "fake-key-oai",
    "GOOGLE_API_KEY": "fake-key-goo",
}
"""Set in the environment while a server is open, so that no real key is sent."""


@dataclass(frozen=True)
class ScriptedReply:
    """A reply with control over its status, delay, usage and failure mode."""

    content: object = ""
    """A JSON value, model or string. With an error `status`, the error message."""
    refusal: bool = False
    truncated: bool = False
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    """Seconds to wait before responding."""
    usage: tuple[int, int, int] | None = (100, 20, 0)
    """Input, output and cached tokens. None reports no usage."""
    raw: bytes | None = None
    """If set, sent as the response body instead of the provider's format."""
    disconnect: bool = False
    """Whether to close the connection without a response."""
    fields: dict = field(default_factory=dict)
    """Replaces top-level fields of the provider's response, such as Anthropic's `stop_reason`."""
    error: dict | None = None
    """The provider's error object. With status 200, it follows the first event of the stream."""
    event_interval: float = 0
    """Seconds between the events of a stream."""
    event_count: int | None = None
    """If set, the stream ends after this many events."""

    @property
    def text(self):
        if isinstance(self.content, BaseModel):
            return self.content.model_dump_json()
        return self.content if isinstance(self.content, str) else json.dumps(self.content)


def make_sequence_script(*replies):
    """Return a script that returns `replies` in order, and then repeats the last one."""
    queue = iter(replies)
    return lambda request: next(queue, replies[-1])


class ModelServer:
    """A context manager that serves `script`, which may be replaced at any time.

    Above `capacity` concurrent requests, it responds with HTTP 429 and a Retry-After of `retry_after` seconds.
    """

    def __init__(self, script=None, *, capacity=None, retry_after=0.05):
        self.script = script
        self.capacity = capacity
        self.retry_after = retry_after
        self.requests: list[RecordedModelRequest] = []
        """The requests passed to `script`. Rejected requests are only counted, in `rejected_count`."""
        self.rejected_count = 0
        self.peak_concurrency = 0
        self._active_count = 0
        self._errors = []
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self):
        self._http = _ModelHttpServer(("127.0.0.1", 0), _ModelRequestHandler)
        self._http.model_server = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self._original_keys = {name: os.environ.get(name) for name in FAKE_API_KEYS}
        os.environ.update(FAKE_API_KEYS)
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()
        for name, value in self._original_keys.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        if self._errors:
            raise self._errors[0]

    def get_base_url(self, provider="compatible"):
        return f"{self.url}/v1" if provider in ("openai", "compatible") else self.url

    def get_model_spec(self, provider="compatible", name="scripted", **options):
        return ModelSpec(provider=provider, name=name, base_url=self.get_base_url(provider), **options)

    def get_cli_args(self, provider="compatible", name="scripted"):
        """Return the CLI flags that select this server as the judge model."""
        return ["--model", f"{provider}:{name}", "--base-url", self.get_base_url(provider)]

    def handle_request(self, handler, content):
        """Respond to the HTTP request that `handler` received with the body `content`."""
        request = parse_request(handler.path, handler.get_headers(), json.loads(content))
        if request.path.startswith("/v1/models/") and request.model.endswith("-latest"):
            reply = ScriptedReply(f"models/{request.model} is not found for API version v1", status=404)
        else:
            reply = self.get_reply(request)
        if reply.disconnect:
            handler.close_connection = True
        elif reply.raw is not None:
            handler.send_content(reply.raw, reply.status, reply.headers)
        elif reply.status == 200 and request.is_streamed:
            self._send_stream(handler, request, reply)
        else:
            handler.send_content(build_response_body(request, reply), reply.status, reply.headers)

    def _send_stream(self, handler, request, reply):
        events = generate_events(request, build_response_body(request, reply))[: reply.event_count]
        if reply.error:
            events[1:] = [build_error_event(request, reply.error)]
        chunks = [encode_event(request, event) for event in events]
        content_type = "application/vnd.amazon.eventstream" if request.is_bedrock else "text/event-stream"
        handler.send_headers(200, {"Content-Type": content_type, "Transfer-Encoding": "chunked", **reply.headers})
        frames = [b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""]]
        for frame in frames if reply.event_interval else [b"".join(frames)]:
            handler.wfile.write(frame)
            self._closing.wait(reply.event_interval)

    def get_reply(self, request):
        """Record `request`, and return the script's `ScriptedReply` after its delay."""
        with self._lock:
            if self.capacity is not None and self._active_count >= self.capacity:
                self.rejected_count += 1
                return ScriptedReply("Too many requests.", status=429, headers={"Retry-After": self.retry_after})
            self.requests.append(request)
            self._active_count += 1
            self.peak_concurrency = max(self.peak_concurrency, self._active_count)
        try:
            reply = self.script(request)
            reply = reply if isinstance(reply, ScriptedReply) else ScriptedReply(reply)
            self._closing.wait(reply.delay)
            return reply
        except Exception as error:
            self._errors.append(error)
            return ScriptedReply(f"The script failed: {error!r}", status=418)
        finally:
            with self._lock:
                self._active_count -= 1


class _ModelHttpServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        """Ignore connection errors: many tests time out or kill their client."""


class _ModelRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.server.model_server.handle_request(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))

    def do_GET(self):
        self.do_POST()

    def get_headers(self):
        return {name.lower(): value for name, value in self.headers.items()}

    def send_headers(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_content(self, body, status=200, headers=None):
        """Send `body`, which is bytes or a JSON value."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_headers(
            status, {"Content-Type": "application/json", "Content-Length": len(content), **(headers or {})}
        )
        self.wfile.write(content)

    def log_message(self, *_):
        pass
