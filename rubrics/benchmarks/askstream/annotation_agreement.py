"""Measures the agreement of two annotations of the same videos by temporal intersection over union (tIoU)."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from refuto.errors import InputError
from refuto.rubrics.benchmarks.askstream.annotations import SUBTASKS, AnnotatedTurn, AnnotatedVideo, TimeWindow
from refuto.schema.base_models import FrozenModel


class TurnAgreement(FrozenModel):
    """A pair of matched turns, or a turn that only one annotation has, whose tIoU is 0."""

    video_id: str
    subtask: str
    first_turn_id: str | None
    second_turn_id: str | None
    ask_tiou: float
    answer_tiou: float | None
    """None if neither turn has an `answering` window."""


class AgreementSummary(FrozenModel):
    """The mean tIoU of a set of turns."""

    turn_count: int
    matched_count: int
    ask_tiou: float
    answer_tiou: float | None
    tiou: float
    """The mean over all ask and answer windows."""


class AgreementReport(FrozenModel):
    """The agreement on the videos that both annotations contain."""

    overall: AgreementSummary
    per_task: dict[str, AgreementSummary]
    turns: list[TurnAgreement]
    unpaired_video_ids: list[str]
    """The videos that only one annotation contains. They are not in any mean."""


class _WindowOverlap(NamedTuple):
    ask: float
    answer: float | None


def calculate_tiou(first: TimeWindow | None, second: TimeWindow | None) -> float:
    if first is None or second is None:
        return 0.0
    intersection_s = max(0.0, min(first.end_s, second.end_s) - max(first.start_s, second.start_s))
    union_s = max(first.end_s, second.end_s) - min(first.start_s, second.start_s)
    return intersection_s / union_s if union_s else 1.0


def compare_annotations(first: Sequence[AnnotatedVideo], second: Sequence[AnnotatedVideo]) -> AgreementReport:
    """Pair videos by id, and match the turns of each pair so that their total tIoU is maximal.

    Raises:
        InputError: No video id is in both `first` and `second`.
    """
    first_by_id, second_by_id = ({video.video_id: video for video in videos} for videos in (first, second))
    paired_ids = [video_id for video_id in first_by_id if video_id in second_by_id]
    if not paired_ids:
        raise InputError(
            f"The annotations have no video_id in common: they start with {first[0].video_id!r} and "
            f"{second[0].video_id!r}."
        )
    turns = [turn for video_id in paired_ids for turn in _match_turns(first_by_id[video_id], second_by_id[video_id])]
    turns_by_subtask = {code: [turn for turn in turns if turn.subtask == code] for code in SUBTASKS}
    return AgreementReport(
        overall=_summarize_agreement(turns),
        per_task={code: _summarize_agreement(group) for code, group in turns_by_subtask.items() if group},
        turns=turns,
        unpaired_video_ids=sorted(first_by_id.keys() ^ second_by_id.keys()),
    )


def _calculate_overlap(first: AnnotatedTurn | None, second: AnnotatedTurn | None) -> _WindowOverlap:
    ask_windows = [turn.asking if turn else None for turn in (first, second)]
    answer_windows = [turn.answering if turn else None for turn in (first, second)]
    return _WindowOverlap(
        calculate_tiou(*ask_windows), calculate_tiou(*answer_windows) if any(answer_windows) else None
    )


def _match_turns(first: AnnotatedVideo, second: AnnotatedVideo) -> list[TurnAgreement]:
    from scipy.optimize import linear_sum_assignment

    weights = [[sum(filter(None, _calculate_overlap(turn, other))) for other in second.turns] for turn in first.turns]
    assignment = zip(*linear_sum_assignment(weights, maximize=True), strict=True)
    matches = {int(row): int(column) for row, column in assignment if weights[row][column]}
    pairs: list[tuple[AnnotatedTurn | None, AnnotatedTurn | None]] = [
        (turn, second.turns[matches[index]] if index in matches else None) for index, turn in enumerate(first.turns)
    ]
    pairs += [(None, turn) for index, turn in enumerate(second.turns) if index not in matches.values()]
    return [
        TurnAgreement(
            video_id=first.video_id,
            subtask=str(first.subtask),
            first_turn_id=first_turn.turn_id if first_turn else None,
            second_turn_id=second_turn.turn_id if second_turn else None,
            ask_tiou=overlap.ask,
            answer_tiou=overlap.answer,
        )
        for first_turn, second_turn in pairs
        for overlap in [_calculate_overlap(first_turn, second_turn)]
    ]


def _summarize_agreement(turns: Sequence[TurnAgreement]) -> AgreementSummary:
    ask_values = [turn.ask_tiou for turn in turns]
    answer_values = [turn.answer_tiou for turn in turns if turn.answer_tiou is not None]
    return AgreementSummary(
        turn_count=len(turns),
        matched_count=sum(bool(turn.first_turn_id and turn.second_turn_id) for turn in turns),
        ask_tiou=fmean(ask_values),
        answer_tiou=fmean(answer_values) if answer_values else None,
        tiou=fmean([*ask_values, *answer_values]),
    )
