"""Sends a completion request to an endpoint, with rate limiting, retries and feature fallback."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from pkgutil import resolve_name

from refuto.errors import ContextWindowError, ImageLimitError, ModelError, ReplyTooLongError
from refuto.models.batch_dispatcher import BatchDispatcher
from refuto.models.batch_journal import BatchJournal
from refuto.models.completion_types import Completion, CompletionRequest
from refuto.models.concurrency_limiter import BATCH_API_ENDPOINT, Limiter
from refuto.models.endpoint import Endpoint
from refuto.models.http_transport import create_http_client
from refuto.models.pricing import calculate_usage
from refuto.models.prompt_cache_gate import PromptCacheGate
from refuto.models.prompt_truncation import build_probe_request, is_truncation_suspected, is_window_filled
from refuto.models.provider_errors import ProviderCallError
from refuto.models.providers import BATCH_CLIENT_CLASS_PATHS, CLIENT_CLASS_PATHS
from refuto.models.providers.base import ProviderClient
from refuto.models.retry_policy import MAX_RETRY_AFTER_SECONDS, RetryPolicy
from refuto.models.settings import ModelSettings
from refuto.schema.model_call_log import Usage
from refuto.schema.model_spec import ModelApi

_TOKEN_LIMIT_PATTERN = r"max_?(output_?|completion_?)?tokens"


class EndpointConnection:
    """Sends all of a process's calls to one endpoint."""

    def __init__(
        self,
        endpoint: Endpoint,
        client: ProviderClient,
        limiter: Limiter,
        settings: ModelSettings,
        batch_dispatcher: BatchDispatcher | None = None,
    ) -> None:
        self._batch_dispatcher = batch_dispatcher
        self._endpoint = endpoint
        self._client = client
        self._limiter = limiter
        self._settings = settings
        self._success_count = 0
        self._rejected_features: dict[tuple[str, str], frozenset[str]] = {}
        self._prompt_cache_gate = PromptCacheGate()

    async def send_request(
        self, request: CompletionRequest, batch_id: str | None, *, is_limit_raised: bool
    ) -> tuple[Completion, Usage]:
        """Send `request`, retrying transient failures, and return the completion and its usage.

        Args:
            request: The request to send.
            batch_id: The batch whose spending cap applies.
            is_limit_raised: Whether `request.max_tokens` was raised after a truncated reply.

        Raises:
            ContextWindowError: The server rejected the request for its size.
            ImageLimitError: The server rejected the request for its images.
            ReplyTooLongError: `is_limit_raised` is true, and the server rejected the token limit.
            ModelError: The call failed or timed out.
        """
        try:
            if self._batch_dispatcher:  # Samples must not wait for each other, or they would be in separate batches.
                return await self._send_with_fallback(request, batch_id)
            async with self._prompt_cache_gate.wait_for_cache(request, self._endpoint):
                completion, usage = await self._send_with_fallback(request, batch_id)
            if self._endpoint.is_custom_server:
                return await self._detect_truncation(request, completion, usage, batch_id)
            return completion, usage
        except TimeoutError:
            timeout_seconds = self._settings.model_timeout
            failure = ModelError(f"{request.spec} timed out: no reply in {timeout_seconds:g} s (REFUTO_MODEL_TIMEOUT).")
        except ProviderCallError as error:
            cause = self._endpoint.redact_secrets(str(error))
            if (error.retry_after or 0) > MAX_RETRY_AFTER_SECONDS:
                cause += f" The server requested a retry after {error.retry_after:.0f} s."
            failure = ModelError(f"{request.spec} failed at {self._endpoint.url}: {cause}")
            if error.is_context_overflow:
                failure = ContextWindowError(
                    f"The request exceeds the context window of {request.spec}: {cause}",
                    context_window=error.stated_context_window,
                )
            elif (max_images := error.stated_max_images) is not None:
                failure = ImageLimitError(
                    f"{request.spec} rejected the request's images: {cause}", max_images=max_images
                )
            elif is_limit_raised and error.matches_rejection(_TOKEN_LIMIT_PATTERN):
                failure = ReplyTooLongError(
                    f"The reply of {request.spec} was truncated, and the server rejected a limit of "
                    f"{request.max_tokens:,} output tokens: {cause}"
                )
        # Raise outside the handlers, so that `__context__` does not reference an exception containing a credential.
        raise failure

    async def _detect_truncation(
        self, request: CompletionRequest, completion: Completion, usage: Usage, batch_id: str | None
    ) -> tuple[Completion, Usage]:
        """Correct the stop reason if the context window truncated the prompt or the reply. Add a probe's usage."""
        if (tokens := completion.tokens) is None:
            return completion, usage
        if is_truncation_suspected(request, completion):
            try:
                probe, probe_usage = await self._send_with_fallback(build_probe_request(request), batch_id)
            except ProviderCallError as error:
                if not error.is_context_overflow:  # A server that rejects a prompt does not truncate it.
                    raise
            else:
                usage = Usage.sum_usages([usage, probe_usage])
                if probe.tokens and probe.tokens.input == tokens.input:
                    return replace(completion, stop_reason="prompt_truncated"), usage
        if completion.stop_reason == "cut" and is_window_filled(request, tokens):
            return replace(completion, stop_reason="window_filled"), usage
        return completion, usage

    async def _send_with_fallback(self, request: CompletionRequest, batch_id: str | None) -> tuple[Completion, Usage]:
        """Retry without each optional feature that the server rejects. After a success, later calls omit it too."""
        feature_key = (request.spec.name, request.schema.text if request.schema else "")
        disabled_features = self._rejected_features.get(feature_key, frozenset())
        while True:
            retrier = RetryPolicy(self._settings, lambda: self._success_count).create_retrier()
            try:
                result: tuple[Completion, Usage] = await retrier(self._send_once, request, disabled_features, batch_id)
            except ProviderCallError as error:
                rejected_features = {
                    name for name, pattern in self._client.optional_features.items() if error.matches_rejection(pattern)
                }
                if rejected_features <= disabled_features:
                    raise
                disabled_features |= rejected_features
            else:
                if disabled_features:
                    self._rejected_features[feature_key] = disabled_features
                return result

    async def _send_once(
        self, request: CompletionRequest, disabled_features: frozenset[str], batch_id: str | None
    ) -> tuple[Completion, Usage]:
        dispatcher = self._batch_dispatcher
        dispatcher = dispatcher if dispatcher and dispatcher.accepts_request(request) else None
        limiter_endpoint = BATCH_API_ENDPOINT if dispatcher else self._endpoint.url
        async with self._limiter.acquire_slot(limiter_endpoint, batch_id):
            try:
                async with asyncio.timeout(None if dispatcher else self._settings.model_timeout):
                    completion = await (dispatcher or self._client).create_completion(request, disabled_features)
            except ProviderCallError as error:
                pause_seconds = self._settings.model_backoff if error.retry_after is None else error.retry_after
                if error.is_throttled and pause_seconds <= MAX_RETRY_AFTER_SECONDS:
                    await self._limiter.record_throttle(limiter_endpoint, pause_seconds)
                raise
            self._success_count += 1
            usage = calculate_usage(request, completion, self._endpoint, self._settings)
            await self._limiter.record_usage(batch_id, usage)
            return completion, usage


@asynccontextmanager
async def open_connection(
    endpoint: Endpoint, api: ModelApi, limiter: Limiter, settings: ModelSettings, batch_journal: BatchJournal | None
) -> AsyncIterator[EndpointConnection]:
    """Open a connection. With `batch_journal`, it uses the provider's batch API if there is one."""
    endpoint.validate_access(settings)
    batch_class_path = BATCH_CLIENT_CLASS_PATHS.get(endpoint.provider) if batch_journal else None
    class_path = f"refuto.models.providers.{batch_class_path or CLIENT_CLASS_PATHS[endpoint.provider, api]}"
    async with create_http_client(endpoint, settings) as http:
        # Importing an SDK takes up to 2 s, which must not block the event loop that drives other jobs' browsers.
        client = await asyncio.to_thread(lambda: resolve_name(class_path)(endpoint, http))
        if batch_journal and batch_class_path:
            async with aclosing(BatchDispatcher(client, batch_journal, endpoint, settings)) as dispatcher:
                yield EndpointConnection(endpoint, client, limiter, settings, dispatcher)
        else:
            yield EndpointConnection(endpoint, client, limiter, settings)
