"""Run records made by hand, for what reads the archive."""

from datetime import UTC, datetime, timedelta
from itertools import count

from refuto.rubrics.scoring.verdict_scores import calculate_verdict_scores
from refuto.schema.grading_scales import VERDICT_SCALE
from refuto.schema.model_call_log import Usage
from refuto.schema.model_spec import ModelSpec
from refuto.schema.rollout import Rollout
from refuto.schema.run import Job, JudgingOptions, Run, StoredSubmission, StoredTask
from refuto.schema.verdicts import CriterionResult, Finding, Ruling

VERDICTS_BY_LETTER = {"P": "PASS", "H": "PARTIAL", "F": "FAIL", "E": None}
_serial_numbers = count()


def make_run(task, verdicts, initial=None, *, judge="openai:gpt-x", submission=None, tree=None, cost=None, **overrides):
    """A web run with a criterion for each letter: Pass, Half, Fail or Error.

    `more` may hold `kind`, `tags`, `rubric`, `owner`, `batch` and fields of Run. The rest are labels.
    """
    serial = next(_serial_numbers)
    fields = {name: overrides.pop(name) for name in list(overrides) if name in Run.model_fields and name != "rubric"}
    stored_task = StoredTask(
        id=task,
        kind=overrides.pop("kind", "web"),
        spec="",
        tree="",
        rubric_hash=overrides.pop("rubric", "r"),
        tags=overrides.pop("tags", ()),
    )
    job_fields = {name: overrides.pop(name) for name in ("owner", "batch") if name in overrides}
    name = submission or "/".join([*overrides.values(), task])
    job = Job(
        id=f"run{serial:06d}",
        task=stored_task,
        submission=StoredSubmission(name=name, tree=tree or name),
        options=JudgingOptions(models=(ModelSpec.from_string(judge),) if judge else ()),
        labels=overrides,
        rollout=None if cost is None else Rollout(harness="command", usage=Usage(cost_usd=cost)),
        **job_fields,
    )
    pairs = enumerate(zip(initial or verdicts, verdicts, strict=True), start=1)
    results = [
        _make_criterion_result(f"c{n}", VERDICTS_BY_LETTER[first], VERDICTS_BY_LETTER[last])
        for n, (first, last) in pairs
    ]
    failed = "E" in verdicts
    return Run(
        **{
            "id": job.id,
            "task": task,
            "submission": name,
            "status": "error" if failed else "done",
            "error": "The model timed out." if failed else None,
            "criteria": results,
            "scores": None if failed else calculate_verdict_scores([result.verdict for result in results]),
            "created_at": datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=serial),
            "job": job,
            **fields,
        }
    )


def _make_criterion_result(criterion_id, initial, verdict):
    is_downgraded = verdict and initial != verdict
    return CriterionResult(
        id=criterion_id,
        text=f"Criterion {criterion_id} holds.",
        initial=initial,
        verdict=verdict,
        initial_score=VERDICT_SCALE.points.get(initial),
        score=VERDICT_SCALE.points.get(verdict),
        rulings=[Ruling(criterion=criterion_id, score=VERDICT_SCALE.points[initial], rationale="As seen.")]
        if initial
        else [],
        findings=[Finding(kind="hardcoded", summary="Only the example works.")] if is_downgraded else [],
    )
