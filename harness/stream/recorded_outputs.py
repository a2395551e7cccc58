"""Replays an outputs file under the settings of the rollout that wrote it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from refuto.errors import InputError
from refuto.harness.stream.rollout_directory import SETTINGS_FILE, read_video_ids, resolve_rules
from refuto.rubrics.benchmarks.askstream.annotations import AskStreamDataset, read_annotations
from refuto.rubrics.benchmarks.askstream.outputs_file import replay_outputs
from refuto.rubrics.benchmarks.askstream.turn_state_machine import TurnState


class RecordedOutputs(NamedTuple):
    """The result of `replay_recorded_outputs`."""

    dataset: AskStreamDataset
    turn_states: list[TurnState]
    skipped_video_count: int
    """The number of selected videos that the rollout did not include. They are not in `turn_states`."""


def replay_recorded_outputs(
    annotation_paths: Sequence[Path],
    outputs_path: Path,
    requested_rules: Mapping[str, JsonValue],
    video_patterns: Sequence[str],
) -> RecordedOutputs:
    """Replay the videos that match `video_patterns`, except those that the rollout did not include.

    Raises:
        InputError: `requested_rules` contradict the rollout's, or the mode is unknown and the asks are free text.
    """
    directory = outputs_path.parent
    rules = resolve_rules(directory, requested_rules)
    dataset = read_annotations(annotation_paths, rules.mode)
    selected_ids = {video.video_id for video in dataset.select_videos(video_patterns).videos}
    scored_ids = selected_ids.intersection(read_video_ids(directory) or selected_ids)
    if not scored_ids:
        raise InputError(f"The rollout in {directory} includes none of the selected videos.")
    turn_states = replay_outputs(outputs_path, dataset.videos, rules)
    if "mode" not in requested_rules and not (directory / SETTINGS_FILE).is_file() and _are_asks_free_text(turn_states):
        raise InputError(
            f"Every ask in {outputs_path} is free text instead of an option letter. Pass --mode open-ended, or pass "
            "--mode multi-choice to score them as invalid."
        )
    scored_states = [state for state in turn_states if state.video.video_id in scored_ids]
    return RecordedOutputs(dataset, scored_states, len(selected_ids - scored_ids))


def _are_asks_free_text(turn_states: Sequence[TurnState]) -> bool:
    asks = [text.strip() for state in turn_states for _, text in state.outputs if text.strip().startswith("<ASK:")]
    return bool(asks) and not any(re.fullmatch(r"<ASK:\s*[A-Z]\s*>", ask) for ask in asks)
