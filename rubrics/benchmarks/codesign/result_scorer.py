"""The benchmark's report. Results that do not match the cases exactly get no score at all."""

import json
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any
from unicodedata import normalize

from pydantic import BaseModel, Field, JsonValue, RootModel, StrictStr

from refuto.errors import TaskError
from refuto.rubrics.loaders.config_loader import ConfigDocument, KeyPath, read_json, read_json_lines, read_text
from refuto.rubrics.scoring.verdict_scores import VerdictCounts
from refuto.schema.grading_scales import Verdict

NonBlankText = Annotated[StrictStr, Field(pattern=r"\S")]
"""Text that is not blank, kept exactly as written: the benchmark identifies criteria by their words."""


class _CaseCriterion(BaseModel):
    req: NonBlankText


class _CaseEntry(BaseModel):
    uuid: NonBlankText
    rubrics: Annotated[list[_CaseCriterion], Field(min_length=1)]


class _CaseEntries(RootModel[Annotated[list[_CaseEntry], Field(min_length=1)]]):
    pass


class _RequirementVerdict(_CaseCriterion):
    verdict: Verdict


class _CaseResult(BaseModel):
    uuid: NonBlankText
    requirements: list[_RequirementVerdict]


def score_results(cases_file: Path, results_file: Path) -> dict[str, JsonValue]:
    """The summary and a row for each task, in percent."""
    cases = read_json(cases_file).validate_as(_CaseEntries).root
    if len({case.uuid for case in cases}) != len(cases):
        raise TaskError(f"{cases_file} lists a task twice.")
    results: dict[str, _CaseResult] = {}
    for result in _read_results(results_file):
        if results.setdefault(result.uuid, result) is not result:
            raise TaskError(f"{results_file} has two results for task {result.uuid!r}.")
    if unknown := results.keys() - {case.uuid for case in cases}:
        raise TaskError(f"{results_file} has a result for task {min(unknown)!r}, which {cases_file} does not list.")
    if missing := [case.uuid for case in cases if case.uuid not in results]:
        raise TaskError(
            f"{results_file}: {len(results)} of {len(cases)} judged. A missing task is never scored zero or dropped, "
            f"and there is no result for {', '.join(map(repr, missing[:10]))}."
        )
    return _build_report({case.uuid: _count_verdicts(case, results[case.uuid], results_file) for case in cases})


def _count_verdicts(case: _CaseEntry, result: _CaseResult, path: Path) -> VerdictCounts:
    location = f"{path}: task {case.uuid!r}"
    if len(result.requirements) != len(case.rubrics):
        raise TaskError(f"{location} has {len(result.requirements)} verdicts for {len(case.rubrics)} criteria.")
    for position, (expected, actual) in enumerate(zip(case.rubrics, result.requirements, strict=True), start=1):
        if expected.req != actual.req:
            quote = ascii if normalize("NFC", expected.req) == normalize("NFC", actual.req) else repr
            raise TaskError(
                f"{location}: criterion {position} should read {quote(expected.req)}, not {quote(actual.req)}."
            )
    return VerdictCounts.from_verdicts([requirement.verdict for requirement in result.requirements])


def _build_report(counts_by_task: dict[str, VerdictCounts]) -> dict[str, JsonValue]:
    def calculate_mean_percent(metric: str) -> float:
        return float(
            Fraction(100 * sum(getattr(counts, metric) for counts in counts_by_task.values()), len(counts_by_task))
        )

    return {
        "summary": {
            "task_count": len(counts_by_task),
            "criterion_count": sum(counts.criterion_count for counts in counts_by_task.values()),
            **{metric: calculate_mean_percent(metric) for metric in ("strict", "graded", "full_pass")},
        },
        "per_task": [
            {
                "uuid": uuid,
                "criterion_count": counts.criterion_count,
                "n_pass": counts.passed,
                "n_partial": counts.partial,
                "n_fail": counts.failed,
                "strict": float(100 * counts.strict),
                "graded": float(100 * counts.graded),
                "full_pass": counts.full_pass,
            }
            for uuid, counts in counts_by_task.items()
        ],
    }


def _read_results(path: Path) -> Iterator[_CaseResult]:
    if path.suffix.lower() == ".jsonl":
        for line in read_json_lines(path):
            if _require_object(line, line.data).get("type") == "result":
                yield _parse_result(line, line.data)
        return
    document = read_json(path)
    if isinstance(document.data, list):
        yield from (_parse_result(document, entry, (index,)) for index, entry in enumerate(document.data))
    elif "uuid" in _require_object(document, document.data) or document.data.get("type") == "result":
        yield _parse_result(document, document.data)
    else:
        if len(json.loads(read_text(path), object_pairs_hook=list)) != len(document.data):
            raise TaskError(f"{path} has a task twice.")
        for uuid, entry in document.data.items():
            result = _parse_result(document, entry, (uuid,), uuid=uuid)
            if result.uuid != uuid:
                raise TaskError(document.format_error((uuid,), f"this is the result of task {result.uuid!r}."))
            yield result


def _parse_result(document: ConfigDocument, entry: Any, key_path: KeyPath = (), **defaults: str) -> _CaseResult:
    """A result, bare or in its envelope."""
    if _require_object(document, entry, key_path).get("type") == "result":
        entry = _require_object(document, entry.get("value", entry.get("result")), key_path)
    return document.validate_as(_CaseResult, {**defaults, **entry}, key_path)


def _require_object(document: ConfigDocument, value: Any, key_path: KeyPath = ()) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TaskError(document.format_error(key_path, "a result must be a JSON object."))
    return value
