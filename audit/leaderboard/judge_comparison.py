"""What changes when another judge rules on the same submissions."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

from refuto.audit.leaderboard.run_grouping import get_attempt_key, get_judge_name, get_leaderboard_key, group_by
from refuto.audit.leaderboard.task_score_table import (
    MetricEstimates,
    calculate_mean_scores,
    estimate_metrics,
    get_numeric_scores,
    subtract_scores,
)
from refuto.schema.base_models import FrozenModel
from refuto.schema.grading_scales import Verdict
from refuto.schema.run import Run

RunPair = tuple[Run, Run]


class RankCorrelation(FrozenModel):
    """How alike two judges order the same things. None where either gives them all one score."""

    n: int
    """How many things were ordered."""
    spearman: float | None = None
    """Spearman's rho."""
    kendall: float | None = None
    """Kendall's tau-b."""


class GradeDisagreement(FrozenModel):
    """A criterion on which two judges' final grades differ."""

    task: str
    submission: str
    criterion: str
    text: str
    """The criterion's words."""
    verdicts: tuple[Verdict | None, Verdict | None]
    """The first judge's and the second's."""
    points: tuple[float | None, float | None]
    """The same, on the subject's scale."""
    runs: tuple[str, str]
    """The ids of the two runs."""


class JudgeComparison(FrozenModel):
    """Two judges on the submissions that both were given."""

    first: str
    second: str
    submissions: int
    """How many both were given."""
    judged: int
    """How many both judged without error. All else is about these."""
    shift: MetricEstimates | None
    """The second's scores less the first's. None after an error, unless partial means were asked for."""
    entrants: RankCorrelation
    """Of the entrants' mean headline scores."""
    outputs: RankCorrelation
    """Of the single submissions' headline scores."""
    criteria: int
    """How many criteria both graded."""
    flips: tuple[GradeDisagreement, ...]
    """Those that they graded differently."""


def compare_judges(
    runs: Sequence[Run], metrics: Sequence[str], ranking_metric: str, allow_partial: bool
) -> list[JudgeComparison]:
    """Compare each two judges that share a submission. The one that ran first is `first`."""
    sorted_runs = sorted(runs, key=lambda run: (run.created_at, run.id))
    runs_by_judge = {
        judge: {(get_attempt_key(run), run.job.submission.tree): run for run in judge_runs}
        for judge, judge_runs in group_by(sorted_runs, get_judge_name).items()
    }
    pair_lists = (
        [(run, second[submission_key]) for submission_key, run in first.items() if submission_key in second]
        for first, second in combinations(runs_by_judge.values(), 2)
    )
    return [_compare_judge_pair(pairs, metrics, ranking_metric, allow_partial) for pairs in pair_lists if pairs]


def _compare_judge_pair(
    all_pairs: Sequence[RunPair], metrics: Sequence[str], ranking_metric: str, allow_partial: bool
) -> JudgeComparison:
    done_pairs = [pair for pair in all_pairs if all(run.status == "done" for run in pair)]
    done_pairs.sort(key=lambda pair: (pair[0].task, pair[0].submission))
    differences_by_task = {
        task_id: calculate_mean_scores(
            [
                subtract_scores(get_numeric_scores(second.scores), get_numeric_scores(first.scores))
                for first, second in group
            ]
        )
        for task_id, group in group_by(done_pairs, lambda pair: pair[0].task).items()
    }
    scored_pairs = [
        pair for pair in done_pairs if all(ranking_metric in get_numeric_scores(run.scores) for run in pair)
    ]
    pairs_by_key = group_by(scored_pairs, lambda pair: get_leaderboard_key(pair[0])).values()
    return JudgeComparison(
        first=get_judge_name(all_pairs[0][0]),
        second=get_judge_name(all_pairs[0][1]),
        submissions=len(all_pairs),
        judged=len(done_pairs),
        shift=estimate_metrics(differences_by_task, metrics)
        if done_pairs and (allow_partial or len(done_pairs) == len(all_pairs))
        else None,
        entrants=_calculate_rank_correlation([_calculate_judge_means(group, ranking_metric) for group in pairs_by_key]),
        outputs=_calculate_rank_correlation([_calculate_judge_means([pair], ranking_metric) for pair in scored_pairs]),
        criteria=sum(
            len({result.id for result in first.criteria} & {result.id for result in second.criteria})
            for first, second in done_pairs
        ),
        flips=tuple(disagreement for pair in done_pairs for disagreement in _find_grade_disagreements(*pair)),
    )


def _calculate_judge_means(pairs: Sequence[RunPair], ranking_metric: str) -> list[float]:
    """Each judge's mean over tasks, rounded so that float noise cannot break a tie."""
    pairs_by_task = group_by(pairs, lambda pair: pair[0].task).values()
    return [
        round(
            fmean(
                fmean(get_numeric_scores(pair[index].scores)[ranking_metric] for pair in task_pairs)
                for task_pairs in pairs_by_task
            ),
            12,
        )
        for index in (0, 1)
    ]


def _calculate_rank_correlation(points: Sequence[Sequence[float]]) -> RankCorrelation:
    from scipy import stats

    first, second = ([point[index] for point in points] for index in (0, 1))
    if len(set(first)) < 2 or len(set(second)) < 2:
        return RankCorrelation(n=len(points))
    spearman, kendall = stats.spearmanr(first, second).statistic, stats.kendalltau(first, second).statistic
    return RankCorrelation(n=len(points), spearman=float(spearman), kendall=float(kendall))


def _find_grade_disagreements(first: Run, second: Run) -> list[GradeDisagreement]:
    second_results = {result.id: result for result in second.criteria}
    return [
        GradeDisagreement(
            task=first.task,
            submission=first.submission,
            criterion=result.id,
            text=result.text,
            verdicts=(result.verdict, other.verdict),
            points=(result.score, other.score),
            runs=(first.id, second.id),
        )
        for result in first.criteria
        if (other := second_results.get(result.id)) and other.score != result.score
    ]
