"""Matches reference labels to the criterion results of runs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from refuto.audit.agreement.reference_labels import ReferenceLabel
from refuto.audit.leaderboard.run_grouping import group_by, select_latest_runs
from refuto.errors import TaskError
from refuto.rubrics.loaders.config_loader import suggest_close_match
from refuto.rubrics.suite_loader import split_submission_name
from refuto.schema.grading_scales import LEVEL_SCALE, VERDICT_SCALE, Verdict
from refuto.schema.run import Run
from refuto.schema.verdicts import CriterionResult
from refuto.utilities.text_normalization import normalize_typography

SubmissionKey = tuple[str, str]
"""A task id and the submission's tree hash (its name, if it has no files). Independent of the judge."""


@dataclass(frozen=True)
class LabelledCriterion:
    """A criterion of a run, with its reviewers' consensus label."""

    run: Run
    result: CriterionResult | None
    """None if judging failed."""
    label: Verdict
    is_sampled: bool
    note: str


@dataclass(frozen=True)
class LabelMatchResult:
    """The result of matching labels to runs."""

    criteria: list[LabelledCriterion]
    """One entry for each labelled criterion and judge."""
    unmatched_labels: list[ReferenceLabel]
    """The labels that match no run."""
    unresolved_count: int
    """The number of criteria whose labels have neither a majority nor a `final` label."""
    reviewer_verdicts: list[list[Verdict]]
    """The verdicts of each criterion that has several independent (not `final`) labels."""


def match_labels(labels: Sequence[ReferenceLabel], runs: Sequence[Run]) -> LabelMatchResult:
    """Pair each criterion's consensus label with each judge's latest run of the same files.

    Raises:
        TaskError: A label matches several submissions, names an unknown criterion, or gives a level for a task that is
            not a file task.
    """
    index = _SubmissionIndex(runs)
    labels_by_criterion: dict[tuple[SubmissionKey, str], list[ReferenceLabel]] = defaultdict(list)
    unmatched_labels = []
    for label in labels:
        if key := index.find_submission_key(label):
            labels_by_criterion[key, label.criterion].append(label)
        else:
            unmatched_labels.append(label)
    labelled_keys = {key for key, _ in labels_by_criterion}
    labelled_runs = [run for run in runs if _get_submission_key(run) in labelled_keys]
    # Identical files count once per judge, even if they were judged under several submission names.
    runs_by_key = group_by(select_latest_runs(labelled_runs, get_key=_get_submission_key), _get_submission_key)
    criteria, reviewer_verdicts, unresolved_count = [], [], 0
    for (key, _), criterion_labels in labels_by_criterion.items():
        # A reviewer's later label replaces their earlier one.
        labels_by_reviewer = {
            (label.reviewer or position, label.final): label for position, label in enumerate(criterion_labels)
        }
        latest_labels = list(labels_by_reviewer.values())
        kind = runs_by_key[key][0].job.task.kind
        independent_verdicts = [_convert_label_to_verdict(label, kind) for label in latest_labels if not label.final]
        if len(independent_verdicts) > 1:
            reviewer_verdicts.append(independent_verdicts)
        if consensus := _find_consensus_label(latest_labels, kind):
            verdict = _convert_label_to_verdict(consensus, kind)
            is_sampled = any(label.sampled for label in latest_labels)
            criteria += [
                LabelledCriterion(run, _find_criterion_result(run, consensus), verdict, is_sampled, consensus.note)
                for run in runs_by_key[key]
            ]
        else:
            unresolved_count += 1
    return LabelMatchResult(criteria, unmatched_labels, unresolved_count, reviewer_verdicts)


class _SubmissionIndex:
    """Looks up submissions by run id, or by task id and the trailing components of the submission's path."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs_by_id = {run.id: run for run in runs}
        self._runs_by_name: dict[tuple[str, tuple[str, ...]], list[Run]] = defaultdict(list)
        for run in runs:
            parts = split_submission_name(_normalize_name(run.submission))
            for start in range(len(parts) + 1):
                self._runs_by_name[_normalize_name(run.task), parts[start:]].append(run)

    def find_submission_key(self, label: ReferenceLabel) -> SubmissionKey | None:
        if label.run:
            # Do not fall back to the submission name for an unknown run id: many uploads share a name.
            return _get_submission_key(self._runs_by_id[label.run]) if label.run in self._runs_by_id else None
        matching_runs = self._runs_by_name.get(
            (_normalize_name(label.task), split_submission_name(_normalize_name(label.submission))), []
        )
        # A missing submission produces a run without files. Ignore that run if a run of the same name has files.
        names_with_files = {run.submission for run in matching_runs if run.job.submission.tree}
        matching_runs = [
            run for run in matching_runs if run.job.submission.tree or run.submission not in names_with_files
        ]
        if len(submission_keys := {_get_submission_key(run) for run in matching_runs}) > 1:
            names = ", ".join(sorted({run.submission for run in matching_runs})[:3])
            raise TaskError(
                f"{label.location}: this label matches {len(submission_keys)} different submissions ({names}). "
                "Give it a `submission` or `run` that matches only one, or select fewer runs."
            )
        return next(iter(submission_keys), None)


def _normalize_name(name: str | None) -> str:
    return normalize_typography(name or "").casefold()


def _get_submission_key(run: Run) -> SubmissionKey:
    return run.task, run.job.submission.tree or run.submission


def _find_consensus_label(labels: Sequence[ReferenceLabel], kind: str) -> ReferenceLabel | None:
    """Return the last `final` label, else a label with the strict majority's verdict, else None."""
    if final_labels := [label for label in labels if label.final]:
        return final_labels[-1]
    ((verdict, vote_count),) = Counter(_convert_label_to_verdict(label, kind) for label in labels).most_common(1)
    if 2 * vote_count <= len(labels):
        return None
    return next(label for label in labels if _convert_label_to_verdict(label, kind) == verdict)


def _convert_label_to_verdict(label: ReferenceLabel, kind: str) -> Verdict:
    if label.label in VERDICT_SCALE.points:
        return VERDICT_SCALE.get_verdict(VERDICT_SCALE.points[label.label])
    if kind != "files":
        raise TaskError(f"{label.location}: levels are for file tasks. Write PASS, PARTIAL or FAIL, not {label.label}.")
    return LEVEL_SCALE.get_verdict(LEVEL_SCALE.points[label.label])


def _find_criterion_result(run: Run, label: ReferenceLabel) -> CriterionResult | None:
    result = next((result for result in run.criteria if result.id == label.criterion), None)
    if result is None and run.status == "done":
        hint = suggest_close_match(label.criterion, [result.id for result in run.criteria])
        raise TaskError(f"{label.location}: task {run.task!r} has no criterion {label.criterion!r}.{hint}")
    return result if result and result.verdict else None
