"""Compares a rejudge with the run that it rejudges."""

from refuto.api import CheckChange, CriterionChange, RunChange, RunInfo
from refuto.schema.run import Run


def build_run_change(before: RunInfo | None, after: RunInfo, records: tuple[Run, Run] | None) -> RunChange:
    """Compare two runs. `records` is None if one of them has no result, or if the caller may not read both."""
    has_changed = bool(before and after.is_finished and (before.status, before.scores) != (after.status, after.scores))
    if records is None:
        return RunChange(before=before, after=after, changed=has_changed)
    old_points, new_points = ({result.id: result.score for result in run.criteria} for run in records)
    old_checks, new_checks = ({check.id: check.passed for check in run.checks} for run in records)
    texts = {result.id: result.text for run in records for result in run.criteria}
    criteria = [
        CriterionChange(
            id=criterion_id, text=text, before=old_points.get(criterion_id), after=new_points.get(criterion_id)
        )
        for criterion_id, text in texts.items()
        if old_points.get(criterion_id) != new_points.get(criterion_id)
    ]
    checks = [
        CheckChange(id=check_id, before=old_checks.get(check_id), after=new_checks.get(check_id))
        for check_id in old_checks | new_checks
        if old_checks.get(check_id) != new_checks.get(check_id)
    ]
    return RunChange(
        before=before, after=after, changed=has_changed or bool(criteria or checks), criteria=criteria, checks=checks
    )
