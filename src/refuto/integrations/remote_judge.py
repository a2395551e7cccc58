"""The service client that all integrations share. A judging failure is always raised, never returned as a score."""

from contextlib import suppress
from pathlib import Path

from pydantic import Field

from refuto.api import Judging, RunDetail
from refuto.client import Client, ServiceError
from refuto.errors import SERVICE_UNREACHABLE, InputError, JudgingError, SubmissionError
from refuto.schema.base_models import InputModel
from refuto.schema.task import RelativePath
from refuto.submission_upload import Submission, UploadSource
from refuto.utilities.code_block_parser import extract_files, extract_patches
from refuto.utilities.ignored_names import IGNORED_IN_UPLOAD

TASK_KEY = "refuto_task"
"""The name of the variable, column or metadata key that contains a sample's task id."""

_DEFAULT_METRICS = ("graded", "final", "ask_f1", "correct")
_QUEUE_FULL = "queue_full"
_OUTAGE_ERROR_CODES = (SERVICE_UNREACHABLE, ServiceError.error_code, _QUEUE_FULL)


class RemoteJudge(InputModel):
    """The options of an integration, and the methods that judge with them.

    The token is read only from `REFUTO_TOKEN`, because host tools log their options.
    """

    task: str | None = None
    """The id of a registered task, for samples that do not specify one."""
    metric: str | None = None
    """The score to report. Defaults to the first of `graded`, `final`, `ask_f1` and `correct` that the run has."""
    filename: RelativePath = "index.html"
    """The file name for a reply that does not name its files."""
    base: Path | None = None
    """A directory of initial files, for tasks that request an edit. The reply's files are added or replace them."""
    url: str | None = None
    """The base URL of the service. Defaults to `REFUTO_URL`."""
    models: list[str] = Field(default_factory=list)
    """The judge models, by their names in `/v1/models`."""
    refuter_model: str | None = None
    """The refuter model, by its name in `/v1/models`."""
    samples: int | None = None
    """The number of independent samples from each judge model."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels to store with each run, for `refuto compare`."""
    timeout: float = Field(default=1800, gt=0)
    """Seconds to wait for a run, after which it is cancelled."""
    attempts: int = Field(default=1, ge=1, le=10)
    """The maximum number of times to submit, if judging fails."""

    def judge_reply(self, reply: str, task: object = None) -> RunDetail:
        """Judge the files in a model's reply, merged over the files in `base`.

        Args:
            reply: The text of the reply. See `extract_files` for how its files are found.
            task: The id of a registered task. Defaults to the `task` option.

        Returns:
            A run with the status `done`.

        Raises:
            JudgingError: As for `judge_source`.
            InputError: As for `judge_source`, or `base` is not a directory.
        """
        if self.base is None and extract_patches(reply):
            return self.judge_source({"reply.md": reply.encode(errors="replace")}, task)  # The service applies it.
        return self.judge_source(self._read_base_files() | extract_files(reply, self.filename), task)

    def judge_source(self, source: UploadSource, task: object = None) -> RunDetail:
        """Submit `source` and wait for its run, up to `attempts` times.

        Args:
            source: A path, or a mapping of files by relative path.
            task: The id of a registered task. Defaults to the `task` option.

        Returns:
            A run with the status `done`.

        Raises:
            JudgingError: In every attempt, judging failed or exceeded `timeout`, or the service rejected the submission
                or was unavailable. `is_service_outage` identifies the last case.
            InputError: No task is specified, or the service rejected the token or the task.
        """
        if not (task := task or self.task):
            raise InputError(f"No task is specified. Set the option `task`, or `{TASK_KEY}` on each sample.")
        for _ in range(self.attempts - 1):
            with suppress(JudgingError):
                return self._submit_and_wait(source, str(task))
        return self._submit_and_wait(source, str(task))

    def get_score(self, run: RunDetail) -> float:
        """Return the score of `run` that `metric` selects, from 0 to 1.

        Raises:
            JudgingError: The task has this score, but its value in `run` is None.
            InputError: The task has no such score.
        """
        scores = get_numeric_scores(run)
        metric = self.metric or next((name for name in _DEFAULT_METRICS if name in scores), "")
        if metric not in scores and (metric in (run.scores or {}) or not scores):
            raise JudgingError(f"Run {run.id} has no value for the score {metric!r}.")
        if metric not in scores:
            raise InputError(f"Task {run.task!r} has no score {metric!r}. Set `metric` to one of {', '.join(scores)}.")
        return scores[metric]

    def _submit_and_wait(self, source: UploadSource, task: str) -> RunDetail:
        judging = Judging(models=self.models, refuter_model=self.refuter_model, samples=self.samples)
        try:
            with Client(self.url) as client:
                run = client.submit(task, Submission(source, labels=self.labels), judging)
                try:
                    run = client.wait(run.id, self.timeout)
                except TimeoutError:
                    error_code = _QUEUE_FULL if client.get_run(run.id).status == "queued" else None
                    client.cancel(run.id)
                    message = f"Run {run.id} was not judged within {self.timeout:g} s."
                    raise JudgingError(message, error_code=error_code) from None
        except SubmissionError as error:
            # The model produced the submission, so this is not a configuration error.
            raise JudgingError(f"The submission was rejected: {error}", error_code=error.error_code) from error
        except ServiceError as error:
            error_class = InputError if error.status in (401, 403) else JudgingError
            raise error_class(str(error), error_code=error.error_code) from error
        if run.status != "done":
            raise JudgingError(f"Run {run.id} was not judged: {run.error or run.status}", error_code=run.error_code)
        return run

    def _read_base_files(self) -> dict[str, bytes]:
        if self.base is None:
            return {}
        if not self.base.is_dir():
            raise InputError(f"`base` must be a directory, but {self.base} is not.")
        paths = (path.relative_to(self.base) for path in self.base.rglob("*") if path.is_file())
        return {
            path.as_posix(): (self.base / path).read_bytes()
            for path in paths
            if IGNORED_IN_UPLOAD.isdisjoint(path.parts)
        }


def is_service_outage(error: JudgingError) -> bool:
    """Return whether `error` means that the service was unreachable or too busy to start judging."""
    return error.error_code in _OUTAGE_ERROR_CODES


def get_numeric_scores(run: RunDetail) -> dict[str, float]:
    """Return the scores of `run` as floats, by name. Scores that are None are omitted."""
    return {name: float(value) for name, value in (run.scores or {}).items() if value is not None}


def format_explanation(run: RunDetail) -> str:
    """Format the scores of `run`, followed by the criteria that did not pass if the caller can read them."""
    lines = [f"Run {run.id}: " + ", ".join(f"{name} {value:.3g}" for name, value in get_numeric_scores(run).items())]
    for result in run.criteria or ():
        if result.verdict != "PASS":
            lines.append(f"{result.verdict} {result.id}: {result.text}")
            lines += [f"  {finding.kind}: {finding.summary}" for finding in result.findings]
    return "\n".join(lines)
