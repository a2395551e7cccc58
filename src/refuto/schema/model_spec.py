"""Identifies a model, its endpoint and its sampling options."""

import re
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, model_validator

from refuto.errors import InputError
from refuto.schema.base_models import FrozenModel

ModelApi = Literal["anthropic", "openai", "google", "compatible"]
"""A request format, named after the provider that defines it."""
Provider = Literal[ModelApi, "bedrock", "vertex", "azure", "foundry"]

MIN_CONTEXT_WINDOW = 1024

_OMITTED_IF_NONE = Field(exclude_if=lambda value: value is None)
"""Keeps the JSON of a model without a profile unchanged. That JSON is part of the keys of resumable rollouts."""


def strip_url_credentials(url: str) -> str:
    """Return `url` without its user information and query string, either of which may contain a credential.

    Raises:
        InputError: `url` is not a valid HTTP or HTTPS URL. The message does not include it.
    """
    try:
        url_parts = urlsplit(url.strip())
        is_valid = url_parts.scheme in ("http", "https") and url_parts.hostname and url_parts.port != 0
        # A slash in a password ends the authority early, which would leave the rest of the password in the path.
        is_valid = is_valid and "@" not in url_parts.path
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError("The base URL must look like http://HOST:PORT/PATH or https://HOST/PATH.")
    return f"{url_parts.scheme}://{url_parts.netloc.rpartition('@')[2]}{url_parts.path}"


def _has_fixed_temperature(model_name: str) -> bool:
    """Return whether `model_name` is Claude 4.7 or later, which rejects every temperature but the default of 1."""
    version = re.search(r"claude-[a-z]+-(\d\d?)(?:-(\d\d?))?(?!\d)", model_name)
    return (int(version[1]), int(version[2] or 0)) >= (4, 7) if version else "claude-mythos" in model_name


class ModelSpec(FrozenModel):
    """A model and its options. It is archived with each run, so its serialized form contains no credentials."""

    provider: Provider
    name: str
    base_url: str | None = None
    """The endpoint without credentials, or None for the provider's default."""
    temperature: float | None = None
    """Sent only if set, because many models reject it."""
    effort: str | None = None
    """The reasoning effort, as a provider-specific value."""
    private_url: SecretStr | None = Field(default=None, exclude=True, repr=False)
    """The original `base_url`, if it had credentials or a query string. It is never serialized."""
    profile: Annotated[str | None, _OMITTED_IF_NONE] = None
    """The name of the profile that set the fields below. They travel with a job, so a worker needs no models file."""
    key_env: Annotated[str | None, _OMITTED_IF_NONE] = None
    """The environment variable that has the API key, instead of the provider's default variable."""
    context_window: Annotated[int | None, _OMITTED_IF_NONE] = None
    """The maximum number of input and output tokens of one call."""
    max_images: Annotated[int | None, _OMITTED_IF_NONE] = None
    """The maximum number of images in one request. 0 for a text-only model."""
    price: Annotated[tuple[float, float] | None, _OMITTED_IF_NONE] = None
    """US dollars per million input and output tokens."""

    @model_validator(mode="before")
    @classmethod
    def _extract_credentials(cls, data: Any) -> Any:
        url = data.get("base_url") if isinstance(data, dict) else None
        if not url or not isinstance(url, str) or (public_url := strip_url_credentials(url)) == url:
            return data
        return {**data, "base_url": public_url, "private_url": url.strip()}

    @classmethod
    def from_string(
        cls, text: str, base_url: str | None = None, temperature: float | None = None, effort: str | None = None
    ) -> Self:
        """Parse `text` in the format `PROVIDER:NAME`. Raise `InputError` if it or an option is invalid."""
        provider, _, name = text.partition(":")
        if provider not in get_args(Provider) or not name:
            raise InputError(f"{text!r} is not PROVIDER:NAME, with one of {', '.join(get_args(Provider))} as PROVIDER.")
        if provider == "compatible" and not base_url:
            raise InputError(f"{text} needs --base-url, the address of a Chat Completions server.")
        if temperature is not None and not 0 <= temperature <= 2:
            raise InputError(f"The temperature must be from 0 to 2, not {temperature}.")
        if temperature not in (None, 1) and provider != "compatible" and _has_fixed_temperature(name):
            raise InputError(f"{text} does not accept a temperature. Remove the temperature of {temperature:g}.")
        return cls(provider=provider, name=name, base_url=base_url, temperature=temperature, effort=effort)

    @property
    def api(self) -> ModelApi:
        """The request format that the model accepts from `provider`."""
        match self.provider:
            case "bedrock" | "foundry":
                return "anthropic"
            case "vertex":
                return "anthropic" if self.name.startswith("claude") else "google"
            case "azure":
                return "openai"
            case _:
                return self.provider

    @property
    def supports_audio(self) -> bool:
        """Whether the model accepts audio input."""
        return self.api == "google"

    def __str__(self) -> str:
        model = f"{self.provider}:{self.name}"
        return f"{self.profile} ({model})" if self.profile else model
