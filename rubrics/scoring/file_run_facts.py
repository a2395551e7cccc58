"""The stored facts of a file task's run."""

from pydantic import Field

from refuto.rubrics.checks.checklist_runner import CheckResult
from refuto.rubrics.scoring.file_task_scores import DEFAULT_WEIGHTS, ScoreWeights
from refuto.schema.facts import Facts


class FileRunFacts(Facts):
    """`Run.facts` of a file task. The defaults apply to a run that failed before its evidence was collected."""

    checks: tuple[CheckResult, ...] = ()
    weights: ScoreWeights = DEFAULT_WEIGHTS
    check_weights: tuple[float, ...] = ()
    """The weight of each check in P. Empty if P weights the checks equally, as in every run of release 0.1.0."""
    missing_artifacts: tuple[str, ...] = Field(default=(), alias="missing")
    """The names of the artifacts that the submission does not contain."""
    notes: tuple[str, ...] = ()
    """Messages that reports display beside the scores."""
