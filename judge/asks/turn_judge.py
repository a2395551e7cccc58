"""Submits AskStream turns to the engine. Only the selected frames are archived, not the videos."""

import asyncio
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refuto.errors import InputError, JudgingError
from refuto.judge.asks.frame_reader import FrameReader
from refuto.judge.asks.frame_selection import select_images
from refuto.judge.cost_planning import plan_task_calls
from refuto.judge.engine import Engine
from refuto.models.cost_estimate import PlannedCalls
from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedVideo, AskMode
from refuto.rubrics.benchmarks.askstream.ask_f1_metric import Decay
from refuto.rubrics.benchmarks.askstream.ask_task import OUTPUTS_FILE, AskTask, StillImage
from refuto.rubrics.benchmarks.askstream.outputs_file import write_outputs
from refuto.rubrics.benchmarks.askstream.turn_state_machine import ProtocolRules, TurnState
from refuto.schema.base_models import compute_sha256
from refuto.schema.model_spec import ModelSpec
from refuto.schema.run import Job, JudgingOptions, Run


def plan_judge_calls(
    videos: Sequence[AnnotatedVideo], mode: AskMode, options: JudgingOptions
) -> list[tuple[ModelSpec, PlannedCalls]]:
    """Return the calls that are expected to judge the turns of `videos`."""
    if not videos:
        return []
    return list(plan_task_calls(AskTask(id="askstream", asks=[], videos=list(videos), mode=mode), options))


@dataclass(frozen=True)
class TurnJudge:
    """Judges the turns of one set of outputs."""

    engine: Engine
    options: JudgingOptions
    dataset_directory: Path | None
    """The directory that contains the dataset's videos and images."""
    submission_name: str
    """The name of the outputs in the archive."""
    batch_id: str | None = None

    async def judge_turns(
        self,
        turn_states: Sequence[TurnState],
        decay: Decay = "linear",
        report_progress: Callable[[str], None] = lambda _: None,
    ) -> tuple[Run, list[TurnState]]:
        """Judge all turns of some videos in one run. Return the run, and `turn_states` with its verdicts applied."""
        videos = {turn_state.video.video_id: turn_state.video for turn_state in turn_states}
        run = await self._run_job(turn_states, report_progress, videos=list(videos.values()), decay=decay)
        verdicts = {result.id: result.verdict == "PASS" for result in run.criteria if result.verdict}
        return run, [
            turn_state.apply_verdicts(
                {attempt.id: verdicts.get(attempt.id) for attempt in turn_state.attempts if attempt.needs_model_judge}
            )
            for turn_state in turn_states
        ]

    async def judge_pending_attempt(self, turn_state: TurnState) -> bool:
        """Judge the single pending attempt of a live turn in a separate run, and return whether it passed.

        Raises:
            JudgingError: The run has an error.
        """
        (attempt,) = turn_state.pending_attempts
        # End the video where the turn's windows end, so that removing the other turns does not extend the windows.
        end_seconds = max(turn_state.ask_window.end, turn_state.answer_window.end)
        single_turn_video = turn_state.video.model_copy(update={"turns": (turn_state.turn,), "duration_s": end_seconds})
        run = await self._run_job([turn_state], lambda _: None, videos=[single_turn_video], only=attempt.id)
        if run.error:
            raise JudgingError(f"{attempt.id} was not judged (run {run.id}): {run.error}", error_code=run.error_code)
        return run.criteria[0].verdict == "PASS"

    async def _run_job(
        self, turn_states: Sequence[TurnState], report_progress: Callable[[str], None], **task_fields: Any
    ) -> Run:
        rules = {name: getattr(turn_states[0].rules, name) for name in ProtocolRules.model_fields}
        with tempfile.TemporaryDirectory(prefix="refuto-") as temporary_directory:
            directory = Path(temporary_directory)
            report_progress("reading frames")
            stills = await asyncio.to_thread(self._export_inputs, turn_states, directory, task_fields.get("only"))
            task = AskTask(id="askstream", asks=[], stills=stills, **rules, **task_fields)
            job = Job(
                task=await self.engine.store_task(task, directory),
                submission=await self.engine.add_submission(directory / OUTPUTS_FILE, self.submission_name),
                options=self.options,
                batch=self.batch_id,
            )
        run = await self.engine.run_job(job, report_progress)
        if run.bad_input:
            raise InputError(run.error, error_code=run.error_code)
        return run

    def _export_inputs(
        self, turn_states: Sequence[TurnState], directory: Path, attempt_id: str | None
    ) -> dict[str, list[StillImage]]:
        """Write the outputs file and the judges' images to `directory`. Return the images by attempt id.

        If `attempt_id` is not None, only the images of that attempt are written.
        """
        write_outputs(directory / OUTPUTS_FILE, turn_states)
        stills: dict[str, list[StillImage]] = {}
        attempts = [
            (turn_state, candidate)
            for turn_state in turn_states
            for candidate in turn_state.attempts
            if candidate.needs_model_judge and attempt_id in (None, candidate.id)
        ]
        with FrameReader(self.dataset_directory) as frame_reader:
            for turn_state, attempt in attempts:
                for title, image in select_images(turn_state, attempt, frame_reader):
                    still = StillImage(title=title, file=f"{compute_sha256(image)}.jpg")
                    (directory / still.file).write_bytes(image)
                    stills.setdefault(attempt.id, []).append(still)
        return stills
