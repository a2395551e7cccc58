"""Requests a validated object or free text from a model."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self, TypeVar

from refuto.errors import ContextWindowError, ModelError, RefusalError, ReplyTooLongError
from refuto.models.batch_journal import BatchJournal
from refuto.models.completion_types import Completion, CompletionRequest, TokenCounts
from refuto.models.concurrency_limiter import AdaptiveLimiter, Limiter
from refuto.models.endpoint import Endpoint
from refuto.models.job_slot import suspend_job_slot
from refuto.models.model_limits import ModelLimits, resolve_model_limits
from refuto.models.prompt_templates import render_prompt
from refuto.models.reply_cache import DiskReplyStore, ReplyStore
from refuto.models.reply_parser import ReplyT, parse_reply
from refuto.models.reply_schema import get_reply_schema
from refuto.models.settings import ModelSettings
from refuto.models.spending_cap import SpendingCapLimiter
from refuto.schema.model_call_log import ModelCallLog, ModelExchange, Usage
from refuto.schema.model_messages import Media, Message
from refuto.schema.model_spec import ModelSpec
from refuto.settings import Settings
from refuto.utilities.resource_registry import ResourceRegistry

T = TypeVar("T")

DEFAULT_OUTPUT_TOKENS = 16_000
"""The default output token limit of a reply, including reasoning tokens."""
MAX_OUTPUT_TOKENS = 64_000


class ModelClient:
    """The entry point for all model calls. The jobs of a process share one instance, and so its limits and cache."""

    def __init__(
        self,
        settings: Settings,
        reply_store: ReplyStore | None = None,
        limiter: Limiter | None = None,
        model_settings: ModelSettings | None = None,
        *,
        spending_cap_usd: float | None = None,
        use_batch_api: bool = False,
    ) -> None:
        """Create a client.

        Args:
            spending_cap_usd: Limits the total cost of the calls, unless `limiter` is passed.
            use_batch_api: Whether to use the batch API of each provider that has one.
        """
        self.batch_journal = BatchJournal(settings.store / "provider-batches") if use_batch_api else None
        self._settings = model_settings or ModelSettings()
        self._disk_store = DiskReplyStore(settings.store / "replies")
        self._reply_store = self._disk_store if reply_store is None else reply_store
        if limiter is None and spending_cap_usd is not None:
            limiter = SpendingCapLimiter(self._settings.model_concurrency, spending_cap_usd)
        self._limiter = AdaptiveLimiter(self._settings.model_concurrency) if limiter is None else limiter
        self._connections = ResourceRegistry()
        self._endpoints: dict[ModelSpec, Endpoint] = {}
        self._limits: dict[ModelSpec, ModelLimits] = {}
        self._in_flight: dict[str, asyncio.Future[str | None]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connections.aclose()
        self._disk_store.close()

    def get_limits(self, spec: ModelSpec) -> ModelLimits:
        """Return the context window and image limit of the model `spec`."""
        if (limits := self._limits.get(spec)) is None:
            limits = self._limits[spec] = resolve_model_limits(spec, self._get_endpoint(spec), self._settings)
        return limits

    async def generate_object(
        self,
        spec: ModelSpec,
        system: str,
        messages: Sequence[Message],
        reply_type: type[ReplyT],
        *,
        role: str,
        call_log: ModelCallLog,
        sample_index: int = 0,
        validate: Callable[[ReplyT], object] | None = None,
        max_tokens: int | None = None,
    ) -> ReplyT:
        """Request a reply from the model `spec`, and return it as a `reply_type`.

        Args:
            spec: The model and its options.
            system: The system prompt.
            messages: The conversation so far.
            reply_type: The Pydantic model whose JSON Schema is sent with the request.
            role: The role under which `call_log` records the usage.
            call_log: Receives every exchange and the versions of the prompt templates.
            sample_index: Distinguishes independent samples of the same request in the reply cache.
            validate: Raises `ValueError` for an invalid reply. The message is sent to the model, which replies again.
            max_tokens: The output token limit of the first attempt. It is raised if the reply is truncated.

        Raises:
            ModelError: The call failed, or no attempt produced a valid reply.
        """

        def parse_and_validate(text: str) -> ReplyT:
            value = parse_reply(text, reply_type)
            if validate:
                validate(value)
            return value

        schema = get_reply_schema(reply_type)
        max_tokens = max_tokens or DEFAULT_OUTPUT_TOKENS
        request = CompletionRequest(spec, system, _remove_blank_parts(messages), schema, sample_index, max_tokens)
        call_log.prompt_versions[schema.instruction.name] = schema.instruction.version
        async with suspend_job_slot():
            return await self._get_or_generate_reply(request, parse_and_validate, role, call_log)

    async def generate_text(
        self,
        spec: ModelSpec,
        system: str,
        messages: Sequence[Message],
        *,
        role: str,
        call_log: ModelCallLog,
        sample_index: int = 0,
        max_tokens: int | None = None,
    ) -> str:
        """Request a free-text reply. The arguments and exceptions are those of `generate_object`.

        To get a new reply to an identical request, pass a different `sample_index`.
        """
        max_tokens = max_tokens or DEFAULT_OUTPUT_TOKENS
        request = CompletionRequest(spec, system, _remove_blank_parts(messages), None, sample_index, max_tokens)
        async with suspend_job_slot():
            return await self._get_or_generate_reply(request, str, role, call_log)

    async def _get_or_generate_reply(
        self, request: CompletionRequest, parse: Callable[[str], T], role: str, call_log: ModelCallLog
    ) -> T:
        """Return the reply of an identical request in flight, a cached reply, or else a new reply from the model."""
        if not self._settings.reply_cache:
            return (await self._generate_valid_reply(request, parse, role, call_log))[1]
        key, text = request.compute_cache_key(self._get_endpoint(request.spec)), None
        in_flight_reply = self._in_flight.get(key)
        if in_flight_reply is None:
            self._in_flight[key] = asyncio.get_running_loop().create_future()
        try:
            lookup = self._reply_store.get(key) if in_flight_reply is None else asyncio.shield(in_flight_reply)
            if cached_text := await lookup:
                with suppress(ValueError):  # This caller's validation may be stricter than the original caller's.
                    value, text = parse(cached_text), cached_text
                    call_log.exchanges.append(_build_exchange(request, role, cached_text, Usage(replayed=1)))
                    return value
            text, value = await self._generate_valid_reply(request, parse, role, call_log)
            if text.strip():
                await self._reply_store.put(key, text)
            return value
        finally:
            if in_flight_reply is None:  # After a failure `text` is None, and each waiter sends its own request.
                self._in_flight.pop(key).set_result(text)

    async def _generate_valid_reply(
        self, request: CompletionRequest, parse: Callable[[str], T], role: str, call_log: ModelCallLog
    ) -> tuple[str, T]:
        """Return a reply's text and parsed value. Retry with the validation error, up to `model_reasks` times."""
        max_attempts = self._settings.model_reasks + 1
        for _ in range(max_attempts):
            request, text = await self._generate_complete_reply(request, role, call_log)
            try:
                return text, parse(text)
            except ValueError as error:
                reason = str(error)
            # Only a compatible server has the schema in its system prompt. Other providers were expected to enforce it.
            schema = request.schema.text if request.schema and request.spec.provider != "compatible" else None
            retry_prompt = render_prompt(__package__, "invalid", reason=reason, schema=schema)
            call_log.prompt_versions[retry_prompt.name] = retry_prompt.version
            retry_messages = _remove_blank_parts([Message("assistant", (text,)), Message("user", (retry_prompt.text,))])
            request = replace(request, messages=request.messages + retry_messages)
        last_reason = self._get_endpoint(request.spec).redact_secrets(reason)
        raise ModelError(f"{request.spec} gave no valid reply in {max_attempts} attempts. Last error: {last_reason}")

    async def _generate_complete_reply(
        self, request: CompletionRequest, role: str, call_log: ModelCallLog
    ) -> tuple[CompletionRequest, str]:
        """Return the request with its final `max_tokens`, and the reply's text. Raise the limit after a truncation."""
        from refuto.models.endpoint_connection import open_connection

        endpoint = self._get_endpoint(request.spec)
        connection = await self._connections.get_or_open(
            (endpoint, request.spec.api),
            lambda: open_connection(endpoint, request.spec.api, self._limiter, self._settings, self.batch_journal),
        )
        sent_request = await _fit_request_media(request)
        schema_failure_count = 0
        while True:
            completion, usage = await connection.send_request(
                sent_request, call_log.batch_id, is_limit_raised=sent_request.max_tokens > request.max_tokens
            )
            call_log.exchanges.append(_build_exchange(request, role, completion.text, usage))
            if completion.stop_reason == "done":
                return replace(request, max_tokens=sent_request.max_tokens), completion.text
            if completion.stop_reason == "refused":
                refusal_text = endpoint.redact_secrets(completion.text)
                raise RefusalError(f"{request.spec} refused to answer. {refusal_text}".strip())
            if completion.stop_reason in ("window_filled", "prompt_truncated"):
                tokens = completion.tokens or TokenCounts(0, 0)
                accepted_tokens = tokens.input + (tokens.output if completion.stop_reason == "window_filled" else 0)
                raise ContextWindowError(
                    _describe_window_failure(request.spec, completion), context_window=accepted_tokens or None
                )
            if completion.stop_reason == "schema_failed":
                if (schema_failure_count := schema_failure_count + 1) > self._settings.model_reasks:
                    raise ModelError(
                        f"{request.spec} stopped with schema_enforcement_failed in {schema_failure_count} attempts."
                    )
                continue
            if sent_request.max_tokens >= MAX_OUTPUT_TOKENS:
                raise ReplyTooLongError(
                    f"The reply of {request.spec} was truncated at the maximum of "
                    f"{sent_request.max_tokens:,} output tokens."
                )
            raised_limit = max(sent_request.max_tokens * 4, DEFAULT_OUTPUT_TOKENS // 4)
            sent_request = replace(sent_request, max_tokens=min(MAX_OUTPUT_TOKENS, raised_limit))

    def _get_endpoint(self, spec: ModelSpec) -> Endpoint:
        if (endpoint := self._endpoints.get(spec)) is None:
            endpoint = self._endpoints[spec] = Endpoint.from_spec(spec, self._settings)
        return endpoint


def _describe_window_failure(spec: ModelSpec, completion: Completion) -> str:
    token_count = f"{completion.tokens.input:,}" if completion.tokens else "an unknown number of"
    if completion.stop_reason == "window_filled":
        return (
            f"The reply of {spec} was truncated, because it filled the context window after {token_count} input "
            "tokens. Use a larger context window."
        )
    return (
        f"The server of {spec} truncated the prompt to {token_count} tokens, so the reply was discarded. Raise its "
        "context length: set OLLAMA_CONTEXT_LENGTH for Ollama, or --ctx-size for llama-server."
    )


def _remove_blank_parts(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Remove blank text parts, and put a placeholder in each empty message. Providers reject both."""
    return tuple(
        Message(
            message.role,
            tuple(part for part in message.parts if isinstance(part, Media) or part.strip()) or ("(empty)",),
        )
        for message in messages
    )


async def _fit_request_media(request: CompletionRequest) -> CompletionRequest:
    if not any(isinstance(part, Media) for part in request.parts):
        return request
    from refuto.models.media_limits import fit_media

    return replace(request, messages=await asyncio.to_thread(fit_media, request.spec, request.messages))


def _build_exchange(request: CompletionRequest, role: str, reply: str, usage: Usage) -> ModelExchange:
    return ModelExchange(role, str(request.spec), request.sample_index, request.system, request.messages, reply, usage)
