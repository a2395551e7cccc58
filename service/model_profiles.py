"""Reads named model profiles from the operator's models file."""

import re
from pathlib import Path
from typing import Annotated, Self

from platformdirs import user_config_path
from pydantic import Field, NonNegativeFloat, StrictInt, StringConstraints, model_validator

from refuto.errors import InputError, TaskError
from refuto.rubrics.loaders.config_loader import read_yaml, suggest_close_match
from refuto.schema.base_models import InputModel
from refuto.schema.model_spec import MIN_CONTEXT_WINDOW, ModelSpec
from refuto.schema.task import Name
from refuto.settings import SettingsGroup


class ProfileSettings(SettingsGroup):
    """The location of the models file."""

    models_file: Path = Field(default_factory=lambda: user_config_path("refuto") / "models.yaml")
    """The default is not in the working directory, where a submission could supply it and redirect an API key."""


class ModelPrice(InputModel):
    """US dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat


class ModelProfile(InputModel):
    """A model with its endpoint, options and limits. `ModelSpec` describes the fields."""

    model: Name
    """The model, as PROVIDER:NAME."""
    base_url: Name | None = None
    key_env: Annotated[str, StringConstraints(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    """Upper case only, so that most API keys that are pasted here by mistake are rejected instead of archived."""
    effort: Name | None = None
    temperature: float | None = None
    context_window: Annotated[StrictInt, Field(ge=MIN_CONTEXT_WINDOW)] | None = None
    max_images: Annotated[StrictInt, Field(ge=0)] | None = None
    price: ModelPrice | None = None

    @model_validator(mode="after")
    def _validate_model(self) -> Self:
        if self.model.startswith("compatible:") and not self.base_url:
            raise ValueError(f"{self.model} needs `base_url`, the URL of its server.")
        try:
            ModelSpec.from_string(self.model, self.base_url, self.temperature, self.effort)
        except InputError as error:
            raise ValueError(error) from None
        return self


class ModelsFile(InputModel):
    """The profiles, by name."""

    models: dict[str, ModelProfile]

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        if invalid_names := [name for name in self.models if not re.fullmatch(r"\w[\w.-]{0,63}", name)]:
            raise ValueError(f"The profile name {invalid_names[0]!r} must be 1 to 64 letters, digits, _, . or -.")
        return self


def load_profile(name: str, temperature: float | None = None, effort: str | None = None) -> ModelSpec:
    """Return the model of the profile `name`. `temperature` and `effort` override the profile's values.

    Raises:
        InputError: The models file is missing or invalid, or has no such profile.
    """
    path = ProfileSettings().models_file.expanduser()
    not_found_message = f"{name!r} is not PROVIDER:NAME, or a profile in {path}"
    if not path.exists():
        raise InputError(f"{not_found_message}, which does not exist (REFUTO_MODELS_FILE).")
    try:
        profiles = read_yaml(path).validate_as(ModelsFile).models
    except TaskError as error:
        raise InputError(str(error)) from None
    if (profile := profiles.get(name)) is None:
        raise InputError(f"{not_found_message}.{suggest_close_match(name, list(profiles))}")
    spec = ModelSpec.from_string(
        profile.model,
        profile.base_url,
        profile.temperature if temperature is None else temperature,
        effort or profile.effort,
    )
    price = (profile.price.input, profile.price.output) if profile.price else None
    limits = profile.model_dump(include={"key_env", "context_window", "max_images"})
    return spec.model_copy(update={"profile": name, "price": price, **limits})
