"""The operator's settings. Each is read from the environment variable `REFUTO_<NAME>`."""

from pathlib import Path
from typing import Any

from platformdirs import user_cache_path
from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from refuto.errors import InputError


class SettingsGroup(BaseSettings):
    """Each area declares its own settings beside the code that reads them, as a subclass of this."""

    model_config = SettingsConfigDict(env_prefix="REFUTO_", frozen=True, env_ignore_empty=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            # The value is left out of the message: it may be a key or a URL with a password.
            first_error = error.errors()[0]
            raise InputError(f"REFUTO_{str(first_error['loc'][0]).upper()}: {first_error['msg']}.") from None
        except SettingsError as error:
            raise InputError(f"A REFUTO_ setting must be JSON: {error}.") from None


class Settings(SettingsGroup):
    """Where Refuto keeps things."""

    store: Path = Path(".refuto")
    """The archive's folder. It also holds the cache of model replies."""
    database_url: str | None = None
    """A PostgreSQL URL. By default the database is SQLite, inside the store."""
    blob_url: str | None = None
    """An fsspec URL, such as s3://bucket/prefix, for evidence. By default it is a folder inside the store."""
    cache_dir: Path = Field(default_factory=lambda: user_cache_path("refuto"))
    """Installs, builds and CDN files, which any store can reuse. Safe to delete."""
