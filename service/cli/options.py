"""Command-line options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refuto.errors import InputError
from refuto.utilities.text_formatting import replace_surrogates

if TYPE_CHECKING:
    from refuto.schema.model_spec import ModelSpec
    from refuto.schema.run import JudgingOptions
    from refuto.settings import Settings

ModelsOption = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="PROVIDER:NAME", help="The judge, or a profile's name. Repeat it for a panel."),
]
RefuterModelOption = Annotated[
    str | None, typer.Option("--refuter-model", metavar="PROVIDER:NAME", help="By default, the first judge.")
]
SamplesOption = Annotated[
    int | None, typer.Option("--samples", min=1, max=9, help="Independent samples from each judge.")
]
BaseUrlOption = Annotated[str | None, typer.Option("--base-url", metavar="URL", help="The models' endpoint.")]
EffortOption = Annotated[str | None, typer.Option("--effort", help="The models' reasoning effort.")]
TemperatureOption = Annotated[float | None, typer.Option("--temperature", help="Sent to the models only when given.")]
OfflineOption = Annotated[bool, typer.Option("--offline", help="Restrict the judged app's requests to its own origin.")]
StoreOption = Annotated[Path | None, typer.Option("--store", metavar="DIR", help="The archive. By default, ./.refuto.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load_settings(store_directory: Path | None) -> "Settings":
    from refuto.settings import Settings

    return Settings(store=store_directory) if store_directory else Settings()


def parse_labels(pairs: list[str] | None) -> dict[str, str]:
    if malformed_pairs := [pair for pair in pairs or [] if "=" not in pair]:
        raise InputError(f"--label takes KEY=VALUE, not {malformed_pairs[0]!r}.")
    return dict(replace_surrogates(pair).split("=", 1) for pair in pairs or [])


def parse_model(
    name: str, base_url: str | None = None, temperature: float | None = None, effort: str | None = None
) -> "ModelSpec":
    """Parse `name`, which is PROVIDER:NAME or a profile's name. `temperature` and `effort` override a profile's."""
    from refuto.schema.model_spec import ModelSpec

    if ":" in name:
        return ModelSpec.from_string(name, base_url, temperature, effort)
    from refuto.service.model_profiles import load_profile

    spec = load_profile(name, temperature, effort)
    if base_url:
        raise InputError(f"A base URL flag does not apply to the profile {name!r}. Set `base_url` in the profile.")
    return spec


def build_judging_options(
    models: list[str] | None,
    refuter_model: str | None = None,
    samples: int | None = None,
    base_url: str | None = None,
    *,
    effort: str | None = None,
    temperature: float | None = None,
    offline: bool = False,
    as_published: bool = False,
) -> "JudgingOptions":
    """Build a job's `JudgingOptions` from the model flags."""
    from refuto.schema.run import JudgingOptions

    # If any model is `compatible:`, only those models get `base_url`, so that no provider's API key is sent there.
    names = [*(models or []), *filter(None, [refuter_model])]
    names_with_url = (
        [name for name in names if name.startswith("compatible:")] or [name for name in names if ":" in name] or names
    )
    specs = {
        name: parse_model(name, base_url if name in names_with_url else None, temperature, effort) for name in names
    }
    return JudgingOptions(
        models=tuple(specs[name] for name in models or []),
        refuter_model=specs[refuter_model] if refuter_model else None,
        samples=samples,
        offline=offline,
        as_published=as_published,
    )
