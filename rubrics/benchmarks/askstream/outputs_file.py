"""The outputs file: a JSON line for each tick at which a model did not wait."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pydantic import Field, StrictBool, field_validator

from refuto.errors import SubmissionError, TaskError
from refuto.rubrics.benchmarks.askstream.annotations import SUBTASKS, AnnotatedVideo, AskStreamModel
from refuto.rubrics.benchmarks.askstream.turn_state_machine import ProtocolRules, TickOutput, TurnState, replay_video
from refuto.rubrics.loaders.config_loader import ConfigDocument, read_json_lines
from refuto.utilities.atomic_write import write_file_atomically

MAX_OUTPUT_CHARS = 100_000
_TICK_TOLERANCE_S = 1e-3


class OutputLine(AskStreamModel):
    """One line of the file."""

    video_id: str
    t: float = Field(ge=0, le=1e9)
    """The tick's time, in seconds."""
    text: str = Field(max_length=MAX_OUTPUT_CHARS)
    """The model's whole output."""
    verdict: StrictBool | None = None
    """What the judge of a live rollout made of it. Null if that judge failed; left out if none was asked."""

    @field_validator("t", mode="before")
    @classmethod
    def _reject_boolean(cls, t: object) -> object:
        if isinstance(t, bool):
            raise ValueError("must be a number of seconds.")
        return t


def replay_outputs(path: Path, videos: Sequence[AnnotatedVideo], rules: ProtocolRules) -> list[TurnState]:
    """Every turn's outcome. Free text with no recorded verdict is assumed correct, and marked as not yet judged."""
    try:
        outputs_by_video = _read_outputs(path, videos, rules)
    except TaskError as error:
        raise SubmissionError(str(error)) from None
    turn_states = [state for video in videos for state in replay_video(video, rules, outputs_by_video[video.video_id])]
    for state in turn_states:
        if state.reason == "redundant_ask" and state.pending_attempts and len(state.asks) < rules.ask_budget:
            raise SubmissionError(
                f"{path}: {state.turn.turn_id} asks again, which is right only if its earlier ask was refused. "
                'Say what the model was told by giving that line a "verdict" of true or false.'
            )
    return turn_states


def write_outputs(path: Path, turn_states: Iterable[TurnState]) -> None:
    """The file from which `replay_outputs` gives these turns again."""
    lines = []
    for state in turn_states:
        verdicts = {a.t: {"verdict": a.correct} for a in state.attempts if a.needs_model_judge and a.judged}
        for t, text in state.outputs:
            lines.append(json.dumps({"video_id": state.video.video_id, "t": t, "text": text, **verdicts.get(t, {})}))
    write_file_atomically(path, "".join(f"{line}\n" for line in lines))


def _read_outputs(
    path: Path, videos: Sequence[AnnotatedVideo], rules: ProtocolRules
) -> Mapping[str, Mapping[int, TickOutput]]:
    known_ids = {video.video_id for video in videos}
    # One file may cover the whole benchmark while only some subtasks are scored.
    other_subtasks = set(SUBTASKS) - {video.subtask for video in videos}
    outputs_by_video: dict[str, dict[int, TickOutput]] = defaultdict(dict)
    skip_message = None
    for line in read_json_lines(path):
        output = line.validate_as(OutputLine)
        if output.video_id in known_ids:
            _add_output(output, outputs_by_video[output.video_id], rules, line)
            continue
        skip_message = line.format_error(["video_id"], f"{output.video_id!r} is not in the annotations.")
        if output.video_id.partition("_")[0] not in other_subtasks:
            raise TaskError(skip_message + _suggest_video_id(output.video_id, known_ids))
    if skip_message and not outputs_by_video:
        raise TaskError(f"{skip_message} Neither is any other video of this file.")
    return outputs_by_video


def _add_output(
    output: OutputLine, outputs_by_tick: dict[int, TickOutput], rules: ProtocolRules, line: ConfigDocument
) -> None:
    tick = round(output.t / rules.tick_seconds)
    if abs(tick * rules.tick_seconds - output.t) > _TICK_TOLERANCE_S:
        raise TaskError(
            line.format_error(["t"], f"{output.t} is not a tick. Ticks are {rules.tick_seconds:g} s apart.")
        )
    tick_output = (
        TickOutput(output.text, output.verdict, judged=True)
        if "verdict" in output.model_fields_set
        else TickOutput(output.text)
    )
    if outputs_by_tick.setdefault(tick, tick_output) != tick_output:
        raise TaskError(line.format_error([], f"{output.video_id!r} already has another output at {output.t:g} s."))


def _suggest_video_id(video_id: str, known_ids: set[str]) -> str:
    return next(
        (f" Did you mean {known_id!r}?" for known_id in known_ids if known_id.lower() == video_id.strip().lower()), ""
    )
