"""Maps a task's `kind` to its subject class, and rescores archived runs with that class."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from refuto.grading.subject import Subject
from refuto.schema.run import Run

_SUBJECT_CLASS_PATHS = {
    "web": ("refuto.judge.web.subject", "WebSubject"),
    "files": ("refuto.judge.files.subject", "FileSubject"),
    "asks": ("refuto.judge.asks.subject", "AskSubject"),
}


def get_subject_class(kind: str) -> type[Subject[Any]]:
    """Import and return the subject class for `kind`. The lazy import keeps Playwright out of runs that judge asks."""
    module_name, class_name = _SUBJECT_CLASS_PATHS[kind]
    subject_class: type[Subject[Any]] = getattr(import_module(module_name), class_name)
    return subject_class


def apply_decisions(run: Run, points: Mapping[str, float]) -> Run:
    """Return a copy of `run` whose criteria and scores use `points`, by criterion id, instead of the archived points.

    Its `scores` are None if any criterion still has no score, or if the run failed before it had criteria.
    """
    subject_class = get_subject_class(run.job.task.kind)
    results = tuple(
        result.model_copy(update={"score": score, "verdict": subject_class.scale.get_verdict(score), "assessed": True})
        if (score := points.get(result.id)) is not None
        else result
        for result in run.criteria
    )
    is_unscored = any(result.score is None for result in results) or (run.error and not results)
    scores = None if is_unscored else subject_class.calculate_scores(results, run.facts)
    return run.model_copy(update={"criteria": results, "scores": scores})
