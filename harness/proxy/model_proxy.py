"""The model proxy. It runs outside the sandbox, adds the API key, and forwards only calls to the configured model."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from aiohttp import web
from tenacity import RetryCallState
from yarl import URL

from refuto.harness.conditions.fault_log import FaultLog
from refuto.harness.proxy.api_formats import API_FORMATS, parse_reply
from refuto.harness.proxy.budget_tracker import BudgetTracker, PendingModelCall
from refuto.harness.proxy.request_validation import ProxiedModelRequest
from refuto.harness.proxy.trajectory_recorder import AgentTurn
from refuto.harness.proxy.upstream_provider import UpstreamProvider
from refuto.models.http_transport import ModelHttpSession
from refuto.models.provider_errors import ProviderCallError, parse_retry_after
from refuto.models.retry_policy import RetryPolicy

MAX_REQUEST_BYTES = 64 << 20
MAX_CONCURRENT_CALLS = 16
"""Per agent. Further requests wait before their bodies are read, which bounds this process's memory use."""
_REQUEST_ERROR_STATUSES = {400, 413, 422}
"""Statuses caused by the request. They are returned to the agent, which may correct the request, and not retried."""


class ModelProxy:
    """Validates, forwards, retries and records the model calls of one agent."""

    def __init__(
        self, upstream: UpstreamProvider, budget_tracker: BudgetTracker, fault_log: FaultLog, *, allow_internet: bool
    ) -> None:
        self._upstream = upstream
        self._budget_tracker = budget_tracker
        self._fault_log = fault_log
        self._allow_internet = allow_internet
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_CALLS)
        self._consecutive_failures = 0

    @asynccontextmanager
    async def serve_on_socket(self, socket_path: Path) -> AsyncIterator[None]:
        """Serve on the Unix socket `socket_path` until the context exits."""
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_post("/{path:.*}", self._handle_request)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
        async with aclosing(ModelHttpSession(self._upstream.endpoint, self._upstream.settings)) as self._session:
            await runner.setup()
            try:
                await web.UnixSite(runner, socket_path).start()
                yield
            finally:
                await runner.cleanup()

    async def _handle_request(self, request: web.Request) -> web.StreamResponse:
        async with self._semaphore:
            return await self._process_request(request)

    async def _process_request(self, request: web.Request) -> web.StreamResponse:
        try:
            call = await ProxiedModelRequest.from_http_request(
                request, self._upstream, allow_internet=self._allow_internet
            )
        except ValueError as error:
            self._fault_log.record_fault("provider", "skip", "refused", ascii(request.path), reason=str(error))
            return _build_error_response(403, str(error))
        if not call.is_generation:
            return await self._count_tokens(call)
        with suppress(LookupError, TypeError, AttributeError):  # The provider reports a malformed body.
            tool_results = API_FORMATS[call.format_name].extract_tool_results(call.body)
            self._budget_tracker.recorder.add_tool_results(tool_results)
        if not self._budget_tracker.authorize_call():
            return _build_error_response(403, "The budget is used up.")
        with self._budget_tracker.track_call() as pending:
            return await self._forward_with_retries(request, call, pending)

    async def _count_tokens(self, call: ProxiedModelRequest) -> web.Response:
        """Forward a token count request. It is not a turn, and is not retried: clients fall back to an estimate."""
        with suppress(ProviderCallError):
            async with await self._send_upstream(call) as upstream_response:
                if upstream_response.status == 200:
                    body = await self._session.read_body(upstream_response)
                    return web.Response(body=body, content_type="application/json")
        return _build_error_response(404, "The provider did not count the tokens.")

    async def _forward_with_retries(
        self, request: web.Request, call: ProxiedModelRequest, pending: PendingModelCall
    ) -> web.StreamResponse:
        """Retry provider failures outside the time budget, so that all harnesses get the same retry behaviour."""
        start_time = time.monotonic()

        def record_retry(state: RetryCallState) -> None:
            self._record_provider_error(state.outcome and state.outcome.exception())
            self._budget_tracker.exclude_interval(start_time, time.monotonic() + state.upcoming_sleep)

        retry_policy = RetryPolicy(self._upstream.settings, lambda: len(self._budget_tracker.recorder.turns))
        try:
            return await retry_policy.create_retrier().copy(before_sleep=record_retry)(
                self._forward_request, request, call, pending
            )
        except ProviderCallError as error:
            self._record_provider_error(error)
        self._budget_tracker.request_stop("error", self._budget_tracker.provider_error)
        return _build_error_response(502, "The model cannot be reached.")

    async def _forward_request(
        self, request: web.Request, call: ProxiedModelRequest, pending: PendingModelCall
    ) -> web.StreamResponse:
        pending.last_activity_time = time.monotonic()
        async with await self._send_upstream(call) as upstream_response:
            if upstream_response.status == 200:
                return await self._relay_response(request, call, upstream_response, pending)
            body = await self._session.read_body(upstream_response)
        text = self._upstream.redact_secrets(body).decode(errors="replace")
        failure = ProviderCallError(
            f"HTTP {upstream_response.status}: {text}",
            upstream_response.status,
            parse_retry_after(upstream_response.headers, text),
        )
        if failure.is_transient or not (failure.status in _REQUEST_ERROR_STATUSES or failure.is_context_overflow):
            raise failure
        # A context overflow is the agent's fault. Insufficient credit or an unsupported option is not.
        if not failure.is_context_overflow:
            self._record_provider_error(failure)
        return web.Response(status=upstream_response.status, text=text, content_type="application/json")

    async def _relay_response(
        self,
        request: web.Request,
        call: ProxiedModelRequest,
        upstream_response: aiohttp.ClientResponse,
        pending: PendingModelCall,
    ) -> web.StreamResponse:
        """Stream the reply to the agent. Read to the end even if the agent disconnects, because usage comes last."""
        start_time, body = pending.last_activity_time, bytearray()
        response = web.StreamResponse(
            headers={"Content-Type": upstream_response.headers.get("Content-Type", "application/json")}
        )
        with suppress(ConnectionError):
            await response.prepare(request)
        interruption = "its stream ended early"
        try:
            async for chunk in self._session.iter_chunks(upstream_response):
                body += chunk
                pending.last_activity_time = time.monotonic()
                with suppress(ConnectionError):
                    await response.write(self._upstream.redact_secrets(chunk))
        except ProviderCallError as error:
            interruption = str(error)
        finally:
            error_message = self._record_reply(call, pending, bytes(body), interruption)
        self._consecutive_failures = self._consecutive_failures + 1 if error_message else 0
        if error_message:  # Part of the reply was already forwarded, so only the agent can retry.
            self._record_provider_error(error_message)
            self._budget_tracker.exclude_interval(start_time, time.monotonic())
        if self._consecutive_failures >= self._upstream.settings.model_attempts:
            self._budget_tracker.request_stop("error", self._budget_tracker.provider_error)
        return response

    def _record_reply(
        self, call: ProxiedModelRequest, pending: PendingModelCall, body: bytes, interruption: str
    ) -> str | None:
        """Record the reply's turn or partial usage. Return an error message if the provider failed, else None.

        Args:
            interruption: The cause to report if `body` is incomplete and contains no error.
        """
        reply = parse_reply(call.format_name, body)
        usage = self._upstream.calculate_usage(call.format_name, call.body, reply)
        if reply.error or not reply.is_complete:
            self._budget_tracker.recorder.add_usage(usage if reply.usage else None)
            failure = ProviderCallError(f"the reply broke off: {reply.error or interruption}", 500)
            return str(failure) if failure.is_transient else None  # A context overflow is the agent's fault.
        turn = AgentTurn(
            "".join(reply.text_chunks), list(reply.tool_calls.values()), "".join(reply.reasoning_chunks), usage
        )
        self._budget_tracker.record_turn(pending, turn)
        return None

    async def _send_upstream(self, call: ProxiedModelRequest) -> aiohttp.ClientResponse:
        headers = {**call.headers, **self._upstream.build_auth_headers(), "Content-Type": "application/json"}
        url = URL(self._upstream.build_url(call.path)).extend_query(call.query)
        return await self._session.send_request("POST", url, headers, json.dumps(call.body).encode())

    def _record_provider_error(self, error: object) -> None:
        model, cause = str(self._upstream.spec), self._upstream.endpoint.redact_secrets(str(error))
        self._budget_tracker.provider_error = f"{model} failed: {cause}"
        self._fault_log.record_fault("provider", "hit", "failure", model, cause=cause)


def _build_error_response(status: int, message: str) -> web.Response:
    """Return an error response whose body the clients of all four APIs can parse."""
    error = {"type": "permission_error" if status == 403 else "api_error", "code": status, "message": message}
    return web.json_response({"type": "error", "error": error}, status=status)
