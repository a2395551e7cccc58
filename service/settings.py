"""The service's resource limits and judging policy."""

from dataclasses import dataclass

from pydantic import DirectoryPath, Field

from refuto.api import Judging
from refuto.errors import InputError
from refuto.schema.model_spec import ModelSpec
from refuto.schema.run import JudgingOptions
from refuto.settings import SettingsGroup


class ServiceSettings(SettingsGroup):
    """Resource limits of the service and its workers."""

    upload_limit_mb: float = Field(default=512, gt=0)
    """The maximum size of a request that uploads files."""
    queue_limit: int = Field(default=5000, ge=1)
    """The maximum number of queued and running runs. Further submissions get HTTP 429."""
    submitter_queue_limit: int | None = Field(default=None, ge=1)
    """The maximum number of one submitter's queued and running runs. Defaults to half of `queue_limit`."""
    worker_jobs: int = Field(default=8, ge=1)
    """The maximum number of runs that each worker judges concurrently."""
    worker_expiry_seconds: float = Field(default=15, gt=0)
    """A worker that sends no heartbeat for this long is considered dead, and its jobs are reassigned."""
    app_sessions: int = Field(default=4, ge=0)
    """The maximum number of apps that each API process runs for reviewers concurrently."""
    app_session_idle_seconds: float = Field(default=600, gt=0)
    """An app that a reviewer started is stopped after this long without input."""
    drafts: DirectoryPath | None = None
    """The output directory of `refuto task build`, whose tasks reviewers can approve."""

    def get_submitter_quota(self) -> int:
        return min(self.queue_limit, self.submitter_queue_limit or max(1, self.queue_limit // 2))


@dataclass(frozen=True)
class JudgingPolicy:
    """The operator's default judging options, and the additional models that callers may select."""

    defaults: JudgingOptions
    additional_models: tuple[ModelSpec, ...] = ()

    @property
    def models(self) -> dict[str, ModelSpec]:
        specs = (*self.defaults.models, self.defaults.refuter_model, *self.additional_models)
        return {_get_model_name(spec): spec for spec in specs if spec}

    def resolve_options(self, judging: Judging) -> JudgingOptions:
        """Apply the caller's model names and sample count to `defaults`. Endpoints and other options cannot be set."""
        overrides = {
            "models": tuple(map(self._get_model, dict.fromkeys(judging.models))),
            "refuter_model": judging.refuter_model and self._get_model(judging.refuter_model),
            "samples": judging.samples,
        }
        return self.defaults.model_copy(update={name: value for name, value in overrides.items() if value})

    def restore_options(self, options: JudgingOptions) -> JudgingOptions:
        """Return `options` with the current endpoints of its models. Raise `InputError` if one is no longer offered."""
        overrides = {
            "models": tuple(self._get_model(_get_model_name(spec)) for spec in options.models),
            "refuter_model": options.refuter_model and self._get_model(_get_model_name(options.refuter_model)),
            "offline": options.offline or self.defaults.offline,
        }
        return options.model_copy(update=overrides)

    def keeps_judges(self, options: JudgingOptions, judging: Judging) -> bool:
        """Return whether the models of `options` are still offered, and `judging` sets nothing that differs."""
        model_names = [_get_model_name(spec) for spec in options.models]
        refuter_name = options.refuter and _get_model_name(options.refuter)
        return (
            {*model_names, refuter_name} <= {*self.models, None}
            and judging.models in ([], model_names)
            and judging.refuter_model in (None, refuter_name)
            and judging.samples in (None, options.samples)
        )

    def _get_model(self, name: str) -> ModelSpec:
        if name not in self.models:
            raise InputError(
                f"The model {name!r} is not offered. This service has: {', '.join(self.models) or 'none'}."
            )
        return self.models[name]


def _get_model_name(spec: ModelSpec) -> str:
    return spec.profile or str(spec)
