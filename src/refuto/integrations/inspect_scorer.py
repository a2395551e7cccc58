"""An Inspect AI scorer."""

import asyncio
import math
import tempfile
from pathlib import Path
from typing import Any

from inspect_ai.scorer import Metric, SampleScore, Score, Scorer, Target, Value, mean, metric, scorer, stderr
from inspect_ai.solver import TaskState
from inspect_ai.util import OutputLimitExceededError, sandbox

from refuto.api import RunDetail
from refuto.errors import JudgingError
from refuto.integrations.container_archive import ContainerArchive
from refuto.integrations.remote_judge import TASK_KEY, RemoteJudge, format_explanation, get_numeric_scores

_UNSCORED_KEY = "unscored"


# Inspect passes `SampleScore` objects only to a metric with this annotation. A lambda would receive `Score` objects.
def _count_unscored(scores: list[SampleScore]) -> int:
    return sum(_UNSCORED_KEY in (sample.score.metadata or {}) for sample in scores)


def _withhold_if_unscored(base_metric: Metric) -> Metric:
    def calculate_metric(scores: list[SampleScore]) -> Value:
        return math.nan if _count_unscored(scores) else base_metric(scores)

    return calculate_metric


@metric(name="mean")
def create_mean_metric() -> Metric:
    """Create Inspect's `mean`, which is NaN if a sample is unscored."""
    return _withhold_if_unscored(mean())


@metric(name="stderr")
def create_stderr_metric() -> Metric:
    """Create Inspect's `stderr`, which is NaN if a sample is unscored."""
    return _withhold_if_unscored(stderr())


@metric(name="unscored", scores="unreduced")
def create_unscored_metric() -> Metric:
    """Create a metric that counts the unscored samples of all epochs."""
    return _count_unscored


@scorer(metrics=[create_mean_metric(), create_stderr_metric(), create_unscored_metric()])
def refuto_scorer(path: str | None = None, **options: Any) -> Scorer:
    """Create a scorer that judges the model's reply or a directory of the sample's sandbox.

    Args:
        path: The sandbox directory to judge. By default, the files in the model's reply are judged.
        **options: The options of `RemoteJudge`. The sample's metadata key `refuto_task` overrides `task`.

    Returns:
        The scorer. If judging fails, the sample's metadata has the key `unscored`, and the default `mean` and `stderr`
        are NaN.
    """
    judge = RemoteJudge(**options)

    async def score_sample(state: TaskState, target: Target) -> Score:
        task = state.metadata.get(TASK_KEY)
        try:
            if path is None:
                run = await asyncio.to_thread(judge.judge_reply, state.output.completion, task)
            else:
                run = await asyncio.to_thread(_judge_archive, judge, await _download_archive(path), task)
            value = judge.get_score(run)
        except JudgingError as error:
            # Inspect hides `Score.unscored` from metrics and reducers, so it would raise the mean of a failing model.
            metadata = {_UNSCORED_KEY: error.error_code}
            return Score(value=0.0, reason="grader_failed", explanation=str(error), metadata=metadata)
        return Score(
            value=value, explanation=format_explanation(run), metadata={"run": run.id, **get_numeric_scores(run)}
        )

    return score_sample


async def _download_archive(path: str) -> bytes:
    archive = ContainerArchive(path)
    try:
        result = await sandbox().exec(["sh", "-c", archive.create_command])
        archive.validate_result(result.returncode, result.stderr)
        data: bytes = await sandbox().read_file(archive.path, text=False)
    except OutputLimitExceededError as error:
        raise JudgingError(f"{path} could not be read from the sandbox: {error}") from error
    finally:
        await sandbox().exec(["sh", "-c", archive.delete_command])
    return data


def _judge_archive(judge: RemoteJudge, data: bytes, task: object) -> RunDetail:
    with tempfile.TemporaryDirectory() as directory:
        archive_path = Path(directory, "submission.tar.gz")
        archive_path.write_bytes(data)
        return judge.judge_source(archive_path, task)
