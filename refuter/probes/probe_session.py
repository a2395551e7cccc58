"""The state that the probes of one witness share, and the creation of their findings."""

from dataclasses import dataclass

from pydantic import JsonValue

from refuto.evidence.browser.runtime.execution_types import ExecutionOptions, ReplaySpec, WitnessRecording
from refuto.evidence.browser.trace_evidence import store_trace
from refuto.evidence.browser.witness_runner import ExampleResult
from refuto.schema.evidence import Evidence, EvidenceStore
from refuto.schema.verdicts import Citation, DisputeReason, Finding
from refuto.schema.witness import InputValues


@dataclass(frozen=True)
class ProbeEnvironment:
    """The evidence store and settings that all probes of one submission share."""

    evidence_store: EvidenceStore
    seed: str = ""
    """Of the values that are tried. The same for every submission to a task."""
    has_refuter_model: bool = False
    """Whether a refuter model will weigh leads and observations."""


class ProbeSession:
    """Executes variants of a witness whose example passed, and creates findings from the recordings."""

    def __init__(
        self,
        environment: ProbeEnvironment,
        criterion_id: str,
        example_result: ExampleResult,
        *,
        is_model_authored: bool,
        preserve: bool,
    ) -> None:
        self.environment = environment
        self.criterion_id = criterion_id
        self.is_model_authored = is_model_authored
        self.preserve = preserve
        self.runner = example_result.runner
        self.witness = self.runner.witness
        self.replay_spec = example_result.replay_spec
        self.example_recording = example_result.recording
        self.conflicting_run = example_result.conflicting_execution
        self.options = example_result.rerun_options

    def create_replay_spec(self, *rounds: InputValues, seed: int | None = None) -> ReplaySpec:
        """Return the replay spec for the value sets in `rounds`. `seed` defaults to the example's."""
        return self.runner.create_replay_spec(*rounds, seed=self.replay_spec.seed if seed is None else seed)

    async def run_cached(self, replay_spec: ReplaySpec, options: ExecutionOptions | None = None) -> WitnessRecording:
        """Call `WitnessRunner.execute`, by default with the example's `rerun_options`."""
        return await self.runner.execute(replay_spec, options or self.options)

    async def run_in_real_time(
        self, replay_spec: ReplaySpec, options: ExecutionOptions | None = None
    ) -> WitnessRecording:
        """Call `WitnessRunner.reproduce`, by default with the example's `rerun_options`."""
        return await self.runner.reproduce(replay_spec, options or self.options)

    def store_trace(self, title: str, replay_spec: ReplaySpec, recording: WitnessRecording) -> Evidence:
        return store_trace(
            self.environment.evidence_store, self.criterion_id, title, replay_spec, recording, is_probe=True
        )

    def create_finding(
        self,
        kind: str,
        summary: str,
        replay_spec: ReplaySpec,
        recording: WitnessRecording,
        *,
        cap: float | None = None,
        is_lead: bool = False,
        dispute: DisputeReason | None = None,
    ) -> Finding:
        """A finding that `recording` shows. Against a model's witness it is a lead, since the witness may be wrong."""
        trace = self.store_trace(f"Probe: {kind}", replay_spec, recording)
        values: dict[str, JsonValue] = {**replay_spec.rounds[-1]}
        return Finding(
            kind=kind,
            summary=summary,
            cap=cap,
            values=values or None,
            citations=(Citation(evidence=trace.id),),
            binding=dispute is not None or not (is_lead or self.is_model_authored),
            dispute=dispute,
            replay=replay_spec.model_dump(mode="json", exclude_defaults=True),
        )
