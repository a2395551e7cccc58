"""Writes a run's results in DuMateBench's file formats."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from refuto.errors import InputError
from refuto.rubrics.checks.checklist_runner import CheckResult
from refuto.rubrics.checks.path_resolution import OUTPUTS_DIRECTORY
from refuto.rubrics.scoring.file_run_facts import FileRunFacts
from refuto.rubrics.scoring.file_task_scores import (
    DECIMAL_DIGITS,
    calculate_artifact_score,
    calculate_checklist_score,
    calculate_coverage,
    group_by_artifact,
)
from refuto.schema.run import Run
from refuto.schema.verdicts import CriterionResult
from refuto.utilities.atomic_write import write_file_atomically

Json = dict[str, Any]


def build_reward(task_id: str, checks: Sequence[CheckResult]) -> Json:
    """Return the content of `reward.json` for the check results."""
    passed = [check.passed for check in checks]
    total_weight = sum(check.weight for check in checks)
    passed_weight = sum(check.weight for check in checks if check.passed)
    return {
        "task_id": task_id,
        "complete_pass": int(all(passed)),
        "partial_pass": calculate_checklist_score(passed),
        "partial_pass_weighted": round(passed_weight / total_weight, DECIMAL_DIGITS) if total_weight else 0.0,
        "passed": sum(passed),
        "total": len(passed),
        "checks": [check.model_dump(mode="json", exclude_none=True) for check in checks],
    }


def write_results(run: Run, output_directory: Path) -> list[Path]:
    """Write the result files to `output_directory/<task>/run_outputs` and return their paths.

    The two reward files are written only if the run has check results. A run in error has null scores.
    """
    if run.job.task.kind != "files":
        raise InputError(f"Only tasks about delivered files have these result files, and {run.task} is not one.")
    facts = FileRunFacts.parse(run.facts)
    base_reward = build_reward(run.task, facts.checks) if facts.checks else None
    scores = run.scores or {}
    reports = [
        _build_artifact_report(path, results, facts) for path, results in group_by_artifact(run.criteria).items()
    ]
    judge_report = {
        "schema_version": "1.0",
        "status": _combine_statuses([report["status"] for report in reports]) if run.scores else "failed",
        "reason": run.error or "",
        "checklist_score": calculate_checklist_score([check.passed for check in facts.checks], facts.check_weights),
        "judge_score": scores.get("judge"),
        "final_score": scores.get("final"),
        "artifact_reports": reports,
        "rule_result": base_reward,
    }
    files: dict[str, Json] = {"llm_judge_score.json": judge_report}
    if base_reward:
        combined = {f"base_{key}": base_reward[key] for key in ("complete_pass", "partial_pass")}
        combined |= {"llm_judge_score": scores.get("judge"), "final_score": scores.get("final")}
        files |= {"reward.json": base_reward, "reward_with_llm_judge.json": base_reward | combined}
    output_directory = output_directory / re.sub(r"[^\w.-]|^\.", "_", run.task)[:80] / OUTPUTS_DIRECTORY
    for name, content in files.items():
        write_file_atomically(output_directory / name, json.dumps(content, ensure_ascii=False, indent=2) + "\n")
    return [output_directory / name for name in files]


def _combine_statuses(statuses: Sequence[str]) -> str:
    if "missing_artifact" not in statuses:
        return "ok"
    return "partial" if "ok" in statuses else "missing_artifact"


def _build_artifact_report(path: str, results: Sequence[CriterionResult], facts: FileRunFacts) -> Json:
    failed = any(result.error for result in results)
    total_weight = sum(result.weight for result in results)
    return {
        "output_file": path,
        "status": "failed" if failed else "missing_artifact" if path in facts.missing_artifacts else "ok",
        "judge_score": None if failed else calculate_artifact_score(results),
        "assessment_coverage": calculate_coverage(results),
        "needs_human_review": any(result.disputed or not result.assessed for result in results),
        "criteria": [
            {
                "id": result.id,
                "weight": round(result.weight / total_weight, 8),
                "score": result.score if result.assessed else None,
                "status": (result.verdict or "failed").lower() if result.assessed else "cannot_assess",
                "rationale": result.rulings[0].rationale if result.rulings else "",
                "findings": [finding.summary for finding in result.findings],
            }
            for result in results
        ],
    }
