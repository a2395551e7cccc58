"""Executes one witness on a submission or its baseline. The judge and the probes share these executions."""

from dataclasses import dataclass, field, replace

from refuto.evidence.browser.execution_cache import ExecutionCache
from refuto.evidence.browser.runtime.browser_pool import BrowserPool
from refuto.evidence.browser.runtime.execution_types import (
    AppEnvironment,
    ExecutionOptions,
    ReplaySpec,
    WitnessRecording,
)
from refuto.evidence.browser.steps.step_runner import execute_witness
from refuto.schema.witness import InputValues, Witness

STRICT_VISIBILITY_OPTIONS = ExecutionOptions(visibility_mode="pixels", strict_visibility=True)


@dataclass(frozen=True)
class WitnessEnvironment:
    """The browser and apps that all witnesses of one submission are executed in."""

    browser: BrowserPool
    submission: AppEnvironment
    baseline: AppEnvironment | None = None
    baseline_cache: ExecutionCache = field(default_factory=ExecutionCache)
    """Shared by all submissions, so that each baseline execution happens once per task."""
    environment_hash: str = ""
    """A hash of the task's files, setup steps, viewport and network policy. Part of the cache key."""


class WitnessRunner:
    """Executes `witness`, and variants of it, in `environment`."""

    def __init__(self, environment: WitnessEnvironment, witness: Witness) -> None:
        self.environment = environment
        self.witness = witness
        self._submission_cache = ExecutionCache()

    def create_replay_spec(self, *rounds: InputValues, seed: int = 0) -> ReplaySpec:
        """Return the spec that executes the witness on the submission, once with each value set in `rounds`."""
        return ReplaySpec(witness=self.witness, rounds=[*map(dict, rounds)], seed=seed)

    def create_baseline_spec(self) -> ReplaySpec | None:
        """Return the spec that executes the witness's example on the baseline, or None if there is no baseline."""
        if self.environment.baseline is None:
            return None
        return ReplaySpec(witness=self.witness, rounds=[self.witness.example], on_baseline=True)

    async def execute(self, replay_spec: ReplaySpec, options: ExecutionOptions) -> WitnessRecording:
        """Execute `replay_spec`, or return the cached recording of an execution with equal arguments."""
        environment = self.environment
        if replay_spec.on_baseline and environment.baseline:
            target, cache = environment.baseline, environment.baseline_cache
        else:
            target, cache = environment.submission, self._submission_cache
        spec_json = replay_spec.model_dump_json(exclude_defaults=True)
        key = (target.app.key, environment.environment_hash, spec_json, options)
        return await cache.get_or_execute(
            key, lambda: execute_witness(environment.browser, target, replay_spec, options)
        )

    async def reproduce(self, replay_spec: ReplaySpec, options: ExecutionOptions) -> WitnessRecording:
        """Execute `replay_spec` on the submission in real time and with screenshots, bypassing the cache."""
        options = replace(options, real_time=True, capture_screenshots=True)
        if options.visibility_mode == "glance":
            options = replace(options, visibility_mode="pixels")
        return await execute_witness(self.environment.browser, self.environment.submission, replay_spec, options)


@dataclass(frozen=True)
class ExampleResult:
    """The judge's execution of a witness with its example values, which the probes start from."""

    runner: WitnessRunner
    replay_spec: ReplaySpec
    recording: WitnessRecording
    """The best outcome among the example's executions."""
    conflicting_execution: tuple[ReplaySpec, WitnessRecording] | None
    """An execution of the example that had a worse outcome, if there was one."""
    rerun_options: ExecutionOptions
    """The options for further executions of this witness."""


def get_rerun_count(recording: WitnessRecording) -> int:
    """Return how many executions with other seeds are needed to rule out chance as the cause of an outcome."""
    return 6 if recording.used_random else 2
