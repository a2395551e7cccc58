"""The operator's settings for model calls."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, SecretStr

from refuto.schema.model_spec import MIN_CONTEXT_WINDOW
from refuto.settings import SettingsGroup


class ModelSettings(SettingsGroup):
    """Timeouts, retries, concurrency, prices and caching of model calls."""

    model_timeout: float = Field(default=3600, gt=0)
    """Seconds to wait for one reply."""
    model_idle_timeout: float | None = Field(default=None, gt=0)
    """Seconds to wait for more data. By default 600, except before the first data from a custom server."""
    model_concurrency: int = Field(default=100, ge=1)
    """The maximum number of calls in flight to one endpoint. The limit is lowered automatically after a 429."""
    model_attempts: int = Field(default=5, ge=1)
    """The maximum number of attempts of a call that fails with server or network errors."""
    model_backoff: float = Field(default=0.5, ge=0)
    """Seconds before the first retry. The delay doubles after each retry."""
    model_reasks: int = Field(default=2, ge=0)
    """The maximum number of times that a model is asked to correct an invalid reply."""
    model_prices: dict[str, tuple[NonNegativeFloat, NonNegativeFloat]] = Field(default_factory=dict)
    """US dollars per million input and output tokens, by model name. These override the list prices."""
    model_context_windows: dict[str, Annotated[int, Field(ge=MIN_CONTEXT_WINDOW)]] = Field(default_factory=dict)
    """The maximum input and output tokens of one call, by model name. These override the published windows."""
    model_max_images: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """The maximum number of images in one request, by model name. 0 for a text-only model."""
    reply_cache: bool = True
    """Whether to answer a repeated request from the reply cache."""
    models_loopback_only: bool = False
    """Whether to reject calls to endpoints that are not on a loopback address."""
    compatible_api_key: SecretStr | None = None
    """The API key for `compatible` servers. No other key is sent to them."""
