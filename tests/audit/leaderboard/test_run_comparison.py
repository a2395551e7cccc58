import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.audit.leaderboard.run_comparison import compare_runs
from refuto.errors import InputError
from refuto.schema.run import Attribution
from tests.support.run_factory import make_run


def build_single_leaderboard(runs, **options):
    (leaderboard,) = compare_runs(runs, **options).boards
    return leaderboard


def get_metric_values(estimates):
    return {metric: estimate.value for metric, estimate in estimates.items()}


def make_agent_runs(agent, *verdicts, **options):
    return [
        make_run(f"t{index}", task_verdicts, agent=agent, **options) for index, task_verdicts in enumerate(verdicts)
    ]


def test_tasks_have_equal_weight_regardless_of_criterion_count():
    (row,) = build_single_leaderboard(make_agent_runs("a", "PP", "PFFFFFFH")).standings
    assert get_metric_values(row.scores) == {"strict": 0.5625, "graded": 0.59375, "full_pass": 0.5}
    assert (row.scores["strict"].low, row.scores["strict"].high) == (0.125, 1.0)


def test_paired_difference_detects_constant_gap_despite_overlapping_intervals():
    pass_counts = [n % 9 for n in range(12)]
    weak = make_agent_runs("weak", *("P" * n + "F" * (10 - n) for n in pass_counts))
    strong = make_agent_runs("strong", *("P" * (n + 1) + "F" * (9 - n) for n in pass_counts))
    leaderboard = build_single_leaderboard(weak + strong)
    first, second = leaderboard.standings
    assert (first.entrant.agent, second.entrant.agent) == ("strong", "weak")
    assert first.scores["strict"].low < second.scores["strict"].high
    (difference,) = leaderboard.differences
    assert difference.first.agent == "strong"
    assert (difference.scores["strict"].low, difference.scores["strict"].high) == pytest.approx((0.1, 0.1))


def test_run_in_error_withholds_mean_unless_partial_is_allowed():
    runs = make_agent_runs("a", "PP", "PF", "PE") + make_agent_runs("b", "FF", "FF", "FF")
    leaderboard = build_single_leaderboard(runs)
    row_b, row_a = leaderboard.standings
    assert (row_a.judged, row_a.tasks, row_a.scores, row_a.adjusted, row_a.errors) == (2, 3, None, None, (runs[2].id,))
    assert row_b.scores["strict"].value == 0
    assert leaderboard.differences == ()
    partial_leaderboard = build_single_leaderboard(runs, allow_partial=True)
    assert partial_leaderboard.standings[0].scores["strict"].value == 0.75
    assert partial_leaderboard.differences[0].scores["strict"].n == 2


def test_partial_leaderboard_ranks_by_lower_bound():
    runs = make_agent_runs("evasive", "PP", "EE", "EE") + make_agent_runs("honest", "PP", "PF", "FF")
    leaderboard = build_single_leaderboard(runs, allow_partial=True)
    assert [(row.entrant.agent, row.scores["strict"].value, row.lower_bound) for row in leaderboard.standings] == [
        ("honest", 0.5, 0.5),
        ("evasive", 1, pytest.approx(1 / 3)),
    ]
    assert leaderboard.differences[0].unjudged == 2


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.sampled_from("xyz"), st.sampled_from("PPHFFE"), st.booleans()), min_size=1
    ),
    st.booleans(),
)
def test_making_runs_unscorable_never_improves_rank(rows, allow_partial):
    def get_rank(is_evasive):
        runs = [
            make_run(
                task, "E" if is_evasive and agent == "b" and is_hidden else verdict, agent=agent, attempt=str(index)
            )
            for index, (agent, task, verdict, is_hidden) in enumerate([("b", "x", "F", True), *rows])
        ]
        standings = build_single_leaderboard(runs, allow_partial=allow_partial).standings
        return [row.entrant.agent for row in standings].index("b")

    assert get_rank(is_evasive=True) >= get_rank(is_evasive=False)


def test_run_without_judge_score_is_unjudged_if_another_run_of_task_has_one():
    runs = [
        make_run("t", "P", agent="unreadable", kind="files", scores={"checks": 1, "judge": None, "final": 1}),
        make_run("t", "P", agent="honest", kind="files", scores={"checks": 1, "judge": 0.5, "final": 0.65}),
    ]
    first, second = build_single_leaderboard(runs).standings
    assert (first.entrant.agent, second.scores, second.errors) == ("honest", None, (runs[0].id,))


def test_aborted_job_counts_as_unjudged_attempt_unless_its_rubric_is_outdated():
    runs = [make_run("t", "P", agent="a", attempt="1")]
    for rubric, expected_judged_count in [("r", 0), ("old", 1)]:
        aborted_run = make_run("t", "E", agent="a", attempt="2", rubric=rubric)
        assert build_single_leaderboard(runs, aborted_runs=[aborted_run]).standings[0].judged == expected_judged_count


def test_mean_cost_includes_unjudged_runs():
    runs = [make_run("t0", "P", agent="a", cost=1.0), make_run("t1", "E", agent="a", cost=9.0)]
    assert build_single_leaderboard(runs).standings[0].cost_usd == 5


def test_row_with_missing_task_has_no_mean():
    incomplete_row = next(
        row
        for row in build_single_leaderboard(make_agent_runs("a", "P", "F") + make_agent_runs("lazy", "P")).standings
        if row.entrant.agent == "lazy"
    )
    assert (incomplete_row.scores, incomplete_row.missing) == (None, ("t1",))


@pytest.mark.parametrize("allow_partial", [False, True])
def test_comparison_without_judged_runs_serializes_to_valid_json(allow_partial):
    comparison = compare_runs(make_agent_runs("a", "E") + make_agent_runs("a", "E", judge="google:g"), allow_partial)
    assert all(row.scores is None for row in comparison.boards[0].standings)
    json.dumps(comparison.model_dump(), allow_nan=False)


def test_mixed_rubrics_raise_error_until_old_run_is_superseded():
    runs = make_agent_runs("a", "P", rubric="old") + make_agent_runs("b", "P", rubric="new")
    with pytest.raises(InputError, match="'t0' were judged on different rubrics"):
        compare_runs(runs)
    (row, _) = build_single_leaderboard(runs + make_agent_runs("a", "F", rubric="new")).standings
    assert row.entrant.agent == "b"


def test_attempts_are_averaged_within_their_task():
    runs = [make_run("t0", verdict, agent="a", attempt=str(n)) for n, verdict in enumerate("PPPF")]
    (row,) = build_single_leaderboard([*runs, make_run("t1", "F", agent="a")]).standings
    assert (row.scores["strict"].value, row.scores["strict"].n) == (0.375, 2)


@pytest.mark.parametrize(
    ("history", "expected_strict"),
    [(["E1", "P1"], 1), (["P1", "E1"], 1), (["P1", "F2"], 0), (["P1", "E2"], None)],
    ids=["retry", "failed-rerun", "changed-files", "changed-files-in-error"],
)
def test_newer_run_supersedes_older_unless_it_failed_on_same_files(history, expected_strict):
    comparison = compare_runs([make_run("t", verdict, tree=tree, agent="a") for verdict, tree in history])
    (row,) = comparison.boards[0].standings
    assert (comparison.superseded, row.scores and row.scores["strict"].value) == (1, expected_strict)


def test_uploads_with_same_name_are_counted_separately():
    runs = [
        make_run("t", verdict, submission="app.zip", tree=verdict, owner=owner) for verdict, owner in ["Px", "Fx", "Hy"]
    ]
    assert {row.entrant.agent: row.scores["graded"].value for row in build_single_leaderboard(runs).standings} == {
        "x: app": 0.5,
        "y: app": 0.5,
    }


def test_unlabelled_runs_are_grouped_by_submission_path():
    runs = [make_run(task, "P", submission=f"./out/{agent}/{task}.zip") for agent in "xy" for task in ("t0", "t1")]
    assert [(row.entrant.name, row.judged) for row in build_single_leaderboard(runs).standings] == [
        ("out/x/*", 2),
        ("out/y/*", 2),
    ]


def test_slices_cover_tracks_and_tags_and_overall_mean_is_over_tasks():
    runs = [make_run("me", "PPP", agent="a", track="ME", tags=("forms",))]
    runs += [
        make_run(f"re{n}", verdicts, agent="a", track="RE") for n, verdicts in enumerate(["PPHF", "PFFFF", "PPPPPH"])
    ]
    leaderboard = build_single_leaderboard(runs)
    strict = {
        (task_slice.by, task_slice.name): task_slice.standings[0].scores["strict"].value
        for task_slice in leaderboard.slices
    }
    assert strict == pytest.approx({("track", "ME"): 1, ("track", "RE"): 0.511111, ("tag", "forms"): 1}, abs=1e-6)
    assert leaderboard.standings[0].scores["strict"].value == pytest.approx(0.633333, abs=1e-6)


def test_row_reports_raw_and_adjusted_scores():
    adjusted_scores = {"strict": 1.0, "graded": 1.0, "full_pass": True}
    attribution = Attribution(
        outcome="environment_blocked", summary="", adjusted_scores=adjusted_scores, failure="environment"
    )
    (row,) = build_single_leaderboard(
        [make_run("t0", "F", agent="a", attribution=attribution), make_run("t1", "F", agent="a")]
    ).standings
    assert (row.scores["strict"].value, row.adjusted["strict"].value) == (0, 0.5)
    assert (row.outcomes, row.failures) == ({"environment_blocked": 1}, {"environment": 1})


def test_condition_loss_is_relative_to_clean_runs_of_same_agent():
    runs = make_agent_runs("a", "PP", "PP", condition="clean") + make_agent_runs(
        "a", "PF", "PP", condition="noisy-high"
    )
    leaderboard = build_single_leaderboard(runs + make_agent_runs("b", "FF", "FF", condition="unstable"))
    (loss,) = leaderboard.losses
    assert (loss.second.condition, loss.scores["strict"].value, leaderboard.differences) == ("noisy-high", 0.25, ())


def test_mean_cost_is_none_when_any_cost_is_unknown():
    priced_runs = [make_run("t0", "P", agent="a", cost=1.0), make_run("t1", "P", agent="a", cost=3.0)]
    partly_priced_runs = [make_run("t0", "F", agent="b", cost=1.0), make_run("t1", "F", agent="b")]
    assert [row.cost_usd for row in build_single_leaderboard(priced_runs + partly_priced_runs).standings] == [2.0, None]


def test_file_tasks_get_separate_leaderboard_that_skips_missing_judge_scores():
    def make_file_run(task, checks, judge, final):
        return make_run(task, "P", agent="a", kind="files", scores={"checks": checks, "judge": judge, "final": final})

    file_leaderboard, web_leaderboard = compare_runs(
        [make_file_run("f0", 1, 0.5, 0.65), make_file_run("f1", 0.5, None, 0.5), *make_agent_runs("a", "F")]
    ).boards
    assert get_metric_values(file_leaderboard.standings[0].scores) == {"checks": 0.75, "judge": 0.5, "final": 0.575}
    assert (file_leaderboard.headline, web_leaderboard.headline, web_leaderboard.standings[0].tasks) == (
        "final",
        "strict",
        1,
    )


def test_judge_comparison_reports_score_shift_rank_correlation_and_disagreements():
    first_runs = (
        make_agent_runs("a", "PPP", "PPP") + make_agent_runs("b", "PPF", "PPF") + make_agent_runs("c", "PFF", "PFF")
    )
    second_runs = [
        run
        for args in [("a", "PPP", "PPH"), ("b", "FFF", "PFF"), ("c", "PFF", "PFF")]
        for run in make_agent_runs(*args, judge="google:g")
    ]
    leaderboard = build_single_leaderboard(first_runs + second_runs)
    (comparison,) = leaderboard.judges
    assert (comparison.first, comparison.second, comparison.judged, comparison.criteria) == (
        "openai:gpt-x",
        "google:g",
        6,
        18,
    )
    assert comparison.shift["strict"].value == pytest.approx(-4 / 18)
    assert (comparison.entrants.spearman, comparison.entrants.kendall) == pytest.approx((0.5, 1 / 3))
    assert [
        (disagreement.submission, disagreement.criterion, disagreement.verdicts[1]) for disagreement in comparison.flips
    ] == [
        ("b/t0", "c1", "FAIL"),
        ("b/t0", "c2", "FAIL"),
        ("a/t1", "c3", "PARTIAL"),
        ("b/t1", "c2", "FAIL"),
    ]
    assert all(difference.first.judge == difference.second.judge for difference in leaderboard.differences)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.sampled_from("xyz"), st.text("PHFE", min_size=2, max_size=2)), min_size=1
    ),
    st.booleans(),
)
def test_comparison_is_independent_of_run_order(rows, allow_partial):
    runs = [make_run(task, verdicts, agent=agent) for agent, task, verdicts in rows]
    comparison = compare_runs(runs, allow_partial)
    assert comparison == compare_runs(random.Random(0).sample(runs, len(runs)), allow_partial)
    json.dumps(comparison.model_dump(), allow_nan=False)
