"""The URL, credentials and pricing of the provider to which the model proxy forwards requests."""

import json
import os
from dataclasses import dataclass, replace
from typing import Self

from refuto.errors import InputError, ModelError
from refuto.harness.matrix_config import AgentModelConfig
from refuto.harness.proxy.api_formats import API_FORMATS, ApiFormatName, ProxiedReply
from refuto.models.completion_types import Completion, CompletionRequest, TokenCounts
from refuto.models.endpoint import Endpoint
from refuto.models.pricing import calculate_cost, calculate_usage
from refuto.models.response_events import JsonObject
from refuto.models.settings import ModelSettings
from refuto.schema.model_call_log import Usage
from refuto.schema.model_spec import ModelSpec, Provider
from refuto.schema.rollout import RolloutBudget

_MIN_SECRET_LENGTH = 12
"""Shorter keys are not redacted: local servers use keys such as "ollama", which may also occur in model output."""
_FORMATS_BY_PROVIDER: dict[Provider, tuple[ApiFormatName, ...]] = {
    "anthropic": ("messages",),
    "openai": ("responses", "chat"),
    "google": ("gemini",),
    # Many compatible servers also support the Responses and Messages APIs. Other servers fail on the first call.
    "compatible": ("chat", "responses", "messages"),
}


@dataclass(frozen=True)
class UpstreamProvider:
    """One model, with the endpoint and settings used to call it."""

    spec: ModelSpec
    endpoint: Endpoint
    settings: ModelSettings

    @classmethod
    def from_model_config(cls, model: AgentModelConfig) -> Self:
        settings = ModelSettings()
        endpoint = Endpoint.from_spec(model.spec, settings)
        if model.key_env:
            if not (api_key := os.environ.get(model.key_env, "").strip()):
                raise InputError(f"There is no key for {model.label}. Set {model.key_env}.")
            endpoint = replace(endpoint, api_key=api_key, secrets=(api_key, *endpoint.secrets))
        return cls(model.spec, endpoint, settings)

    def validate_configuration(self, budget: RolloutBudget) -> None:
        """Raise InputError if the endpoint's access check fails, or `budget.cost_usd` is set and no price is known."""
        try:
            self.endpoint.validate_access(self.settings)
        except ModelError as error:
            raise InputError(str(error)) from None
        if budget.cost_usd and calculate_cost(self.spec, TokenCounts(1, 1), self.endpoint, self.settings) is None:
            raise InputError(f"The budget has `cost_usd`, and {self.spec} has no known price. Set REFUTO_MODEL_PRICES.")

    @property
    def supported_formats(self) -> tuple[ApiFormatName, ...]:
        return _FORMATS_BY_PROVIDER[self.spec.provider]

    def build_url(self, path: str) -> str:
        """Return the upstream URL for the proxy path `path`. OpenAI-style base URLs already end in the version."""
        is_versioned = self.spec.provider in ("openai", "compatible")
        query = f"?{self.endpoint.query}" if self.endpoint.query else ""
        return self.endpoint.url + (path.removeprefix("/v1") if is_versioned else path) + query

    def build_auth_headers(self) -> dict[str, str]:
        api_key, login = self.endpoint.api_key, self.endpoint.basic_auth
        headers_by_provider = {"anthropic": {"x-api-key": api_key}, "google": {"x-goog-api-key": api_key}}
        headers = headers_by_provider.get(self.spec.provider, {"authorization": f"Bearer {api_key}"}) if api_key else {}
        return {**headers, "authorization": f"Basic {login}"} if login else headers

    def redact_secrets(self, content: bytes) -> bytes:
        """Replace the endpoint's secrets in `content`. Provider errors may echo the API key."""
        for secret in self.endpoint.secrets:
            if len(secret) >= _MIN_SECRET_LENGTH:
                content = content.replace(secret.encode(), b"[hidden]")
        return content

    def calculate_usage(self, format_name: ApiFormatName, request_body: JsonObject, reply: ProxiedReply) -> Usage:
        """Return the usage and cost of `reply`. Missing token counts are estimated from the text length."""
        tokens = API_FORMATS[format_name].parse_usage(reply.usage) if reply.usage else None
        output_text = "".join(
            [*reply.text_chunks, *reply.reasoning_chunks, *(call.arguments for call in reply.tool_calls.values())]
        )
        request = CompletionRequest(
            self.spec, "" if tokens else json.dumps(request_body, ensure_ascii=False), (), None, 0, 0
        )
        return calculate_usage(request, Completion(output_text, "done", tokens), self.endpoint, self.settings)
