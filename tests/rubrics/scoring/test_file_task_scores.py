import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refuto.rubrics.scoring.file_task_scores import (
    DEFAULT_WEIGHTS,
    ScoreWeights,
    calculate_artifact_score,
    calculate_checklist_score,
    calculate_coverage,
    calculate_task_scores,
)
from refuto.schema.grading_scales import LEVEL_SCALE
from refuto.schema.verdicts import CriterionResult

INTENDED_DEVIATIONS = {
    "abstentions_leave_the_median": 0.375,  # Most samples could not assess the last criterion.
    "pdf_floors_median": 0.6458,  # Refuto uses the same median for all formats.
    "media_floors_median": 0.5,
    "quirk_tiny_score_read_as_unit": 0.01,
    "quirk_excel_null_leaves_denominator": 0.5833,
    "quirk_slides_model_total_wins": 0.5833,
}


def make_result(score, weight=1, group="a"):
    return CriterionResult(id="c", text="t", weight=weight, group=group, score=score or 0, assessed=score is not None)


@pytest.fixture
def vectors(shared_directory):
    return json.loads((shared_directory / "formats/dumate-rubric-vectors.json").read_text())


def test_artifact_score_matches_dumate_vectors_except_intended_deviations(vectors):
    for vector in vectors["artifact"]:
        samples = [
            [None if score == "omitted" else score for score in scores] for scores in zip(*vector["runs"], strict=True)
        ]
        results = [
            make_result(LEVEL_SCALE.calculate_median(scores), weight)
            for scores, weight in zip(samples, vector["weights"], strict=True)
        ]
        expected = vector["expected"]
        expected_score = INTENDED_DEVIATIONS.get(vector["id"], expected["judge_score"])
        assert calculate_artifact_score(results) == expected_score, vector["id"]
        if vector["id"] not in INTENDED_DEVIATIONS and "assessment_coverage" in expected:
            assert calculate_coverage(results) == expected["assessment_coverage"]


def test_task_scores_match_dumate_vectors(vectors):
    # In Refuto, a model failure on any artifact is an error without a score, so those vectors are excluded.
    unscored_statuses = {"failed", "skipped_unavailable"}
    scored_vectors = [
        vector
        for vector in vectors["task"]
        if not any(artifact["status"] in unscored_statuses for artifact in vector["artifacts"])
    ]
    assert len(scored_vectors) == 4
    for vector in scored_vectors:
        judge_scores = [
            artifact["judge_score"] for artifact in vector["artifacts"] if artifact["judge_score"] is not None
        ]
        results = [make_result(4 * score, group=str(n)) for n, score in enumerate(judge_scores)]
        expected = vector["expected"]
        assert calculate_task_scores(vector["checks_passed"], results, DEFAULT_WEIGHTS) == {
            "checks": expected["P"],
            "judge": expected["J"] if judge_scores else None,
            "final": expected.get("F_paper", expected["F"]),
        }


def test_task_scores_weight_artifacts_equally_and_apply_custom_weights():
    results = [make_result(4, group="a"), make_result(4, group="a"), make_result(None, 3, "b"), make_result(4, 1, "b")]
    assert calculate_task_scores([True, False], results, DEFAULT_WEIGHTS) == {
        "checks": 0.5,
        "judge": 0.625,
        "final": 0.5875,
    }
    assert calculate_task_scores([True, False], results, ScoreWeights(checks=1, judge=1))["final"] == 0.5625
    assert calculate_task_scores([True, False], results, ScoreWeights(checks=0.5))["final"] == 0.5625
    assert calculate_task_scores([], results, DEFAULT_WEIGHTS)["final"] == 0.625


@given(
    st.lists(st.booleans()),
    st.lists(st.tuples(st.integers(0, 3), st.floats(0.01, 99), st.sampled_from("ab")), min_size=1),
)
def test_higher_grade_never_lowers_final_score(passed, grades):
    lower = [make_result(*grade) for grade in grades]
    higher = [make_result(grades[0][0] + 1, *grades[0][1:]), *lower[1:]]
    assert (
        0
        <= calculate_task_scores(passed, lower, DEFAULT_WEIGHTS)["final"]
        <= calculate_task_scores(passed, higher, DEFAULT_WEIGHTS)["final"]
        <= 1
    )


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=1))
def test_check_weight_equals_repeating_the_check(checks):
    passed, weights = zip(*checks, strict=True)
    repeated = [is_passed for is_passed, weight in checks for _ in range(weight)]
    assert calculate_checklist_score(passed, weights) == calculate_checklist_score(repeated or passed)
