"""Reads a Harbor job directory as submissions, each with its rollout record."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, Field, RootModel, ValidationError

from refuto.errors import InputError
from refuto.rubrics.loaders.config_loader import read_json
from refuto.schema.base_models import compute_sha256
from refuto.schema.model_call_log import Usage
from refuto.schema.rollout import Rollout, RolloutEnding
from refuto.schema.trajectory import Trajectory
from refuto.utilities.path_containment import resolves_inside

_DEFAULT_ARTIFACT_DIRECTORY = "/logs/artifacts"
_ENDING_BY_AGENT_ERROR: dict[str, RolloutEnding] = {
    "AgentTimeoutError": "out_of_time",
    **dict.fromkeys(["NonZeroAgentExitCodeError", "AgentSafetyRefusalError", "ContentPolicyViolationError"], "crashed"),
    **dict.fromkeys(["ContextWindowExceededError", "ContextLengthExceededError"], "crashed"),
    **dict.fromkeys(["OutputTokenExceededError", "OutputLengthExceededError"], "crashed"),
}
_VERIFIER_ERRORS = {
    *("VerifierTimeoutError", "VerifierOutputParseError", "RewardFileNotFoundError", "RewardFileEmptyError"),
    *("AddTestsDirError", "DownloadVerifierDirError", "InputError", "JudgingError", "ServiceError"),
}


class _HarborModelInfo(BaseModel):
    name: str
    provider: str | None = None


class _HarborAgentInfo(BaseModel):
    name: str
    version: str | None = None
    model_info: _HarborModelInfo | None = None


class _HarborUsage(BaseModel):
    n_input_tokens: int | None = None
    n_cache_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = Field(default=None, allow_inf_nan=False)


class _HarborExceptionInfo(BaseModel):
    exception_type: str
    exception_message: str = ""


class _HarborTiming(BaseModel):
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _HarborStepResult(BaseModel):
    step_name: str = ""
    agent_result: _HarborUsage | None = None
    exception_info: _HarborExceptionInfo | None = None
    agent_execution: _HarborTiming | None = None


class _HarborTrialResult(_HarborStepResult):
    task_name: str
    agent_info: _HarborAgentInfo
    step_results: list[_HarborStepResult] | None = None


class _HarborArtifact(BaseModel):
    source: str
    destination: str
    type: str
    status: str


class _HarborManifest(RootModel[list[_HarborArtifact]]):
    pass


@dataclass(frozen=True)
class HarborTrial:
    """One agent's attempt at one task."""

    directory: Path
    task: str
    """Harbor's name for the task, which may start with `organisation/`."""
    output: Path | None
    """The path of the agent's output. None if the rollout's ending is `error`."""
    rollout: Rollout
    trajectory: bytes | None
    """The content of the ATIF file whose hash is `rollout.trajectory`."""

    @property
    def labels(self) -> dict[str, str]:
        return {"agent": self.rollout.harness, **({"model": self.rollout.model} if self.rollout.model else {})}


def read_job(job_directory: Path, artifact: str | None = None) -> list[HarborTrial]:
    """Read the trials of a Harbor job.

    Args:
        artifact: The container path of the output directory. Required if Harbor collected several directories.
    """
    directories = sorted(path.parent for path in job_directory.glob("*/result.json"))
    if not directories:
        raise InputError(f"{job_directory} is not a Harbor job: none of its subdirectories has a result.json.")
    if unfinished := sorted({path.parent for path in job_directory.glob("*/config.json")} - set(directories)):
        raise InputError(f"The trial {unfinished[0]} has no result.json. Let the job finish, or resume it.")
    return [_read_trial(directory, artifact) for directory in directories]


def _read_trial(directory: Path, artifact: str | None) -> HarborTrial:
    result = read_json(directory / "result.json").validate_as(_HarborTrialResult)
    steps = [result, *(result.step_results or [])]
    last_step_directory = directory / "steps" / steps[-1].step_name if result.step_results else directory
    ending, detail = _classify_ending(steps)
    output = None if ending == "error" else _find_output(last_step_directory / "artifacts", artifact, directory)
    if output is None and ending != "error":
        ending, detail = "error", f"Harbor did not collect {artifact or 'an output folder'}. List it under `artifacts`."
    data, trajectory = _read_trajectory(last_step_directory / "agent" / "trajectory.json", directory)
    turns = [step for step in trajectory.steps if step.source == "agent"] if trajectory else []
    model = result.agent_info.model_info
    rollout = Rollout(
        harness=result.agent_info.name,
        version=result.agent_info.version,
        model=":".join(filter(None, [model.provider, model.name])) if model else None,
        ending=ending,
        detail=detail,
        turns=len(turns),
        tool_calls=sum(len(turn.tool_calls or ()) for turn in turns),
        usage=_sum_usage(steps),
        seconds=sum(map(_get_duration_seconds, steps)),
        trajectory=compute_sha256(data) if data else None,
    )
    return HarborTrial(directory, result.task_name, output, rollout, data)


def _classify_ending(steps: list[_HarborStepResult]) -> tuple[RolloutEnding, str | None]:
    """Return the ending and its detail. An exception not known to be the agent's is an `error`, and is not scored."""
    exceptions = [step.exception_info for step in steps if step.exception_info]
    exceptions = [exception for exception in exceptions if exception.exception_type not in _VERIFIER_ERRORS]
    if not exceptions:
        return "finished", None
    worst = min(exceptions, key=lambda exception: exception.exception_type in _ENDING_BY_AGENT_ERROR)
    ending = _ENDING_BY_AGENT_ERROR.get(worst.exception_type, "error")
    return ending, f"{worst.exception_type}: {worst.exception_message[:500]}"


def _find_output(artifacts_directory: Path, requested_path: str | None, trial_directory: Path) -> Path | None:
    manifest = artifacts_directory / "manifest.json"
    entries = read_json(manifest).validate_as(_HarborManifest).root if manifest.is_file() else []
    if requested_path is None:
        sources = [
            entry.source
            for entry in entries
            if entry.type == "directory" and entry.source != _DEFAULT_ARTIFACT_DIRECTORY
        ]
        if len(sources) > 1:
            raise InputError(
                f"{trial_directory} has several artifacts ({', '.join(sources)}). Name the output with --artifact."
            )
        if not sources:
            # Harbor always creates this directory, so an empty one does not prove that the agent delivered nothing.
            default_directory = _filter_confined_path(
                artifacts_directory / _DEFAULT_ARTIFACT_DIRECTORY.lstrip("/"), trial_directory
            )
            return default_directory if default_directory and any(default_directory.iterdir()) else None
        requested_path = sources[0]
    for entry in entries:
        if PurePosixPath(requested_path).is_relative_to(entry.source):
            relative_path = PurePosixPath(requested_path).relative_to(entry.source)
            path = artifacts_directory.parent / entry.destination / relative_path
            return _filter_confined_path(path, trial_directory) if entry.status in ("ok", "empty") else None
    return _filter_confined_path(artifacts_directory / requested_path.lstrip("/"), trial_directory)


def _filter_confined_path(path: Path, trial_directory: Path) -> Path | None:
    """Return `path` if it exists and resolves inside `trial_directory`, else None.

    The agent wrote part of the trial directory, so a symlink there may point to any host path.
    """
    return path if path.exists() and resolves_inside(path, trial_directory) else None


def _read_trajectory(path: Path, trial_directory: Path) -> tuple[bytes | None, Trajectory | None]:
    if not (_filter_confined_path(path, trial_directory) and path.is_file()):
        return None, None
    data = path.read_bytes()
    try:
        return data, Trajectory.model_validate_json(data)
    except ValidationError:
        return None, None  # A killed agent leaves a truncated file. Its output is still judged.


def _sum_usage(steps: list[_HarborStepResult]) -> Usage:
    usages = [step.agent_result for step in steps if step.agent_result] or [_HarborUsage()]
    return Usage.sum_usages(
        Usage(
            input_tokens=usage.n_input_tokens or 0,
            cached_tokens=usage.n_cache_tokens or 0,
            output_tokens=usage.n_output_tokens or 0,
            cost_usd=usage.cost_usd,
        )
        for usage in usages
    )


def _get_duration_seconds(step: _HarborStepResult) -> float:
    timing = step.agent_execution or _HarborTiming()
    return (timing.finished_at - timing.started_at).total_seconds() if timing.started_at and timing.finished_at else 0
