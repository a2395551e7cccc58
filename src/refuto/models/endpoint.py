"""Resolves the base URL and credentials of a model."""

import os
from base64 import b64encode
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Self
from urllib.parse import parse_qsl, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from refuto.errors import ModelError
from refuto.models.cloud_endpoints import resolve_cloud_base_url
from refuto.models.settings import ModelSettings
from refuto.schema.model_spec import ModelSpec, Provider, strip_url_credentials

API_KEY_VARIABLES = {
    "anthropic": ("ANTHROPIC_API_KEY",),
    "openai": ("OPENAI_API_KEY",),
    "google": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK",),
    "vertex": (),
    "azure": ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"),
    "foundry": ("ANTHROPIC_FOUNDRY_API_KEY",),
}
_OPTIONAL_KEY_PROVIDERS = ("compatible", "bedrock", "vertex")
"""Without a key, the SDKs of Bedrock and Vertex AI use their platform's credential chain."""
_DEFAULT_BASE_URLS = {
    "anthropic": ("ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
    "openai": ("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "google": ("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"),
}


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A base URL that implements one provider's API, and its credentials."""

    provider: Provider
    url: str
    """The base URL without credentials, which is safe to display and store."""
    api_key: str = field(default="", repr=False)
    """Empty if no key is configured."""
    basic_auth: str = field(default="", repr=False)
    """The base URL's `user:password`, encoded for basic authentication."""
    query: str = field(default="", repr=False)
    """The base URL's query string."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """The strings to redact from server messages, longest first: each form in which a credential can be echoed."""
    key_env: str | None = None
    """The environment variable from which a profile reads `api_key`."""

    @classmethod
    def from_spec(cls, spec: ModelSpec, settings: ModelSettings) -> Self:
        url, api_key = _resolve_base_url(spec), _resolve_api_key(spec, settings)
        url_parts = urlsplit(url)
        user, password = unquote(url_parts.username or ""), unquote(url_parts.password or "")
        basic_auth = b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        query_values = [value for _, value in parse_qsl(url_parts.query)]
        secrets = {api_key, basic_auth, password or user, url_parts.query, *query_values} - {""}
        sorted_secrets = tuple(sorted(secrets, key=len, reverse=True))
        public_url = strip_url_credentials(url).rstrip("/")
        return cls(spec.provider, public_url, api_key, basic_auth, url_parts.query, sorted_secrets, spec.key_env)

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return host == "localhost" or ip_address(host).is_loopback
        except ValueError:
            return False

    @property
    def is_custom_server(self) -> bool:
        """Whether `url` is a local server or a gateway, and not the provider's own."""
        if self.provider in _DEFAULT_BASE_URLS:
            return self.url != _DEFAULT_BASE_URLS[self.provider][1]
        return self.provider == "compatible"

    @property
    def proxy(self) -> str | None:
        """The proxy URL that the environment configures for `url`. None for a loopback address."""
        url_parts = urlsplit(self.url)
        return None if self.is_loopback or proxy_bypass(url_parts.netloc) else getproxies().get(url_parts.scheme)

    def validate_access(self, settings: ModelSettings) -> None:
        """Raise `ModelError` if the API key is missing or malformed, or `models_loopback_only` forbids `url`."""
        if not self.api_key and self.key_env:
            raise ModelError(f"There is no key for {self.url}. Set {self.key_env}.")
        if not self.api_key and self.provider not in _OPTIONAL_KEY_PROVIDERS:
            variables = " or ".join(API_KEY_VARIABLES[self.provider])
            raise ModelError(f"There is no key for {self.provider}. Set {variables}.")
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise ModelError(f"The API key for {self.provider} must contain only printable ASCII characters.")
        if settings.models_loopback_only and not self.is_loopback:
            raise ModelError(f"{self.url} was not called, because REFUTO_MODELS_LOOPBACK_ONLY is set.")

    def redact_secrets(self, text: str) -> str:
        """Return `text` without credentials, as one printable line of at most 500 characters."""
        for secret in self.secrets:
            text = text.replace(secret, "[hidden]")
        return "".join(filter(str.isprintable, " ".join(text.split())[:500]))


def _resolve_base_url(spec: ModelSpec) -> str:
    if spec.base_url:
        return spec.private_url.get_secret_value() if spec.private_url else spec.base_url
    if spec.provider == "compatible":
        raise ModelError(f"{spec} needs a base URL.")
    if spec.provider not in _DEFAULT_BASE_URLS:
        return resolve_cloud_base_url(spec)
    variable, default_url = _DEFAULT_BASE_URLS[spec.provider]
    return os.environ.get(variable) or default_url


def _resolve_api_key(spec: ModelSpec, settings: ModelSettings) -> str:
    if spec.key_env:
        return os.environ.get(spec.key_env, "").strip()
    if spec.provider == "compatible":
        if spec.profile:  # Profiles name different servers, so one server's key must not be sent to all of them.
            return ""
        return settings.compatible_api_key.get_secret_value().strip() if settings.compatible_api_key else ""
    return next(filter(None, (os.environ.get(name, "").strip() for name in API_KEY_VARIABLES[spec.provider])), "")
