"""The typed HTTP client of the Refuto service."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import httpx2

from refuto import api
from refuto.client_transport import BaseClient, ModelT, ServiceError, build_idempotency_headers, check_response
from refuto.errors import InputError, NotFoundError, RefutoError, SubmissionError
from refuto.schema.review import Appeal, ReviewItem
from refuto.schema.run import Run
from refuto.submission_upload import Submission, UploadSource, pack_upload

__all__ = ["Client", "InputError", "NotFoundError", "RefutoError", "ServiceError", "SubmissionError"]

_LONG_POLL_SECONDS = 25


class Client(BaseClient):
    """A thread-safe client for `refuto serve`. Use it as a context manager, or call `close`.

    Every submission is sent with an idempotency key, so a retried request is judged only once. A judging failure is
    not an exception: the run has the status `error` and no scores.

    Every method that sends a request can raise:

    - `NotFoundError`, a subclass of `InputError`, for an unknown id (HTTP 404).
    - `InputError` for invalid input (HTTP 400, 413 or 422), or its subclass `SubmissionError` for a rejected upload.
    - `ServiceError` for any other failure, including an invalid token (401) and an insufficient role (403).

    Args:
        url: The base URL of the service. Defaults to `REFUTO_URL`, or else `http://127.0.0.1:8000`.
        token: An API token. Defaults to `REFUTO_TOKEN`.
        patience: The retry timeout, in seconds. A request is retried for this long while the service is unreachable
            or responds with HTTP 429 (the queue is full), 502, 503 or 504.

    Raises:
        InputError: Neither `token` nor `REFUTO_TOKEN` is set.
    """

    def list_models(self) -> list[str]:
        """Return the model names that `Judging.models` and `Judging.refuter_model` accept."""
        return list(self._send_request("GET", "/models").json())

    def list_tasks(self) -> list[api.TaskInfo]:
        """Return the registered tasks, without their criteria."""
        return list(self._iter_page_items(api.Page[api.TaskInfo], "/tasks"))

    def register_task(self, source: UploadSource, *, open: bool = False) -> api.TaskInfo:
        """Register a task, or a new version of a registered task. Requires the admin role.

        Args:
            source: The task's directory, an archive of it, a single `task.yaml`, or its files by relative path.
            open: Whether submitters can read the criteria, findings and evidence of their runs.

        Returns:
            The registered task.

        Raises:
            InputError: `source` cannot be read, or is not a valid task.
        """
        with ExitStack() as stack:
            files = {"file": pack_upload(source, stack)}
            return self._request_model(api.TaskInfo, "POST", "/tasks", data={"open": open}, files=files)

    def submit(
        self,
        task: str,
        submission: UploadSource | Submission,
        judging: api.Judging | None = None,
        *,
        batch: str | None = None,
        key: str | None = None,
    ) -> api.RunDetail:
        """Queue one submission, and return without waiting for the result.

        Args:
            task: The id of a registered task. `Submission.task` overrides it.
            submission: A path, a mapping of files by relative path, or a `Submission` with metadata.
            judging: The models and sample count. Defaults to the operator's settings.
            batch: The id of one of the caller's batches, to add the run to.
            key: An idempotency key. Repeating a request with the same key returns the first request's run. Defaults
                to a random key.

        Returns:
            The queued run. Pass its `id` to `wait` or `watch`.

        Raises:
            SubmissionError: The submission's file cannot be read.
            ServiceError: `key` was used for a different request (HTTP 409), or the queue stayed full (HTTP 429).
        """
        upload = _coerce_submission(submission)
        metadata = upload.build_metadata()
        form_fields = {
            "task": metadata.task or task,
            "name": metadata.name,
            "labels": json.dumps(metadata.labels),
            "batch": batch,
            "ref": metadata.ref,
            "rollout": metadata.rollout.model_dump_json() if metadata.rollout else None,
        }
        return self._upload_submissions(api.RunDetail, "/runs", "file", [upload], form_fields, judging, key)

    def submit_batch(
        self,
        task: str | None = None,
        submissions: Sequence[UploadSource | Submission] = (),
        judging: api.Judging | None = None,
        *,
        spending_cap_usd: float | None = None,
        key: str | None = None,
    ) -> api.BatchInfo:
        """Queue `submissions` atomically as one batch, and return without waiting for the results.

        Args:
            task: The id of a registered task, for submissions that do not set `Submission.task`.
            submissions: The submissions. If empty, an empty batch is created, to which `submit` can add runs.
            judging: The models and sample count. Defaults to the operator's settings.
            spending_cap_usd: The total cost after which no model call is made for the batch. Runs that need another
                call end with the status `error`. Defaults to no cap.
            key: An idempotency key. Repeating a request with the same key returns the first request's batch. Defaults
                to a random key.

        Returns:
            The batch, with its run ids in the order of `submissions`.

        Raises:
            SubmissionError: A submission's file cannot be read.
            ServiceError: `key` was used for a different request (HTTP 409), or the queue stayed full (HTTP 429).
        """
        uploads = [_coerce_submission(submission) for submission in submissions]
        entries_json = json.dumps([submission.build_metadata().model_dump(mode="json") for submission in uploads])
        form_fields = {"task": task, "entries": entries_json, "spending_cap_usd": spending_cap_usd}
        return self._upload_submissions(api.BatchInfo, "/batches", "files", uploads, form_fields, judging, key)

    def judge(
        self,
        task: str,
        submission: UploadSource | Submission,
        judging: api.Judging | None = None,
        *,
        timeout: float | None = None,
    ) -> api.RunDetail:
        """Submit one submission and wait until its run finishes.

        Args:
            task: The id of a registered task. `Submission.task` overrides it.
            submission: A path, a mapping of files by relative path, or a `Submission` with metadata.
            judging: The models and sample count. Defaults to the operator's settings.
            timeout: The maximum seconds to wait after submitting. Defaults to no limit.

        Returns:
            The finished run. It has `scores` only if its `status` is `done`.

        Raises:
            SubmissionError: The submission's file cannot be read.
            TimeoutError: The run did not finish within `timeout`. It is not cancelled.
        """
        return self.wait(self.submit(task, submission, judging).id, timeout)

    def get_run(self, run_id: str) -> api.RunDetail:
        """Return the current state of the run `run_id`, without waiting for it to finish."""
        return self._request_model(api.RunDetail, "GET", _build_path("runs", run_id))

    def list_runs(self, **filters: str | float | Sequence[str]) -> Iterator[api.RunInfo]:
        """Iterate over the runs that the caller can read, by default newest first. Pages are requested lazily.

        Args:
            **filters: The fields of `api.RunQuery`, such as `task`, `agent`, `min_score`, `failed` or `sort`.
        """
        return self._iter_page_items(api.Page[api.RunInfo], "/runs", **filters)

    def wait(self, run_id: str, timeout: float | None = None) -> api.RunDetail:
        """Wait until a run finishes.

        Args:
            run_id: The run's id.
            timeout: The maximum seconds to wait. Defaults to no limit.

        Returns:
            The run, with the status `done`, `error` or `cancelled`.

        Raises:
            TimeoutError: The run did not finish within `timeout`. It is not cancelled.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            poll_seconds = max(0, min(_LONG_POLL_SECONDS, deadline - time.monotonic()))
            run = self._request_model(api.RunDetail, "GET", _build_path("runs", run_id), params={"wait": poll_seconds})
            if run.is_finished:
                return run
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Run {run_id} is still {run.status}.")

    def watch(self, run_id: str) -> Iterator[api.RunDetail]:
        """Yield the state of the run `run_id` after each change, ending with the finished run.

        If the event stream is interrupted, this falls back to `wait` and yields only the finished run.
        """
        try:
            with self._http.sse(_build_path("runs", run_id, "events"), max_event_size=None) as events:
                check_response(events.response)
                for event in events:
                    run = api.RunDetail.model_validate_json(event.data)
                    yield run
                    if run.is_finished:
                        return
        except httpx2.TransportError:
            pass  # The run survives a service restart, so fall back to long polling.
        yield self.wait(run_id)

    def get_run_record(self, run_id: str) -> Run:
        """Return the complete archived record of the run `run_id`. Submitters can read it only for open tasks."""
        return self._request_model(Run, "GET", _build_path("runs", run_id, "record"))

    def get_evidence(self, run_id: str, evidence_id: str) -> bytes:
        """Return the content of one evidence item. Submitters can read it only for open tasks.

        Args:
            run_id: The run's id.
            evidence_id: The `id` of an item in `RunDetail.evidence`.
        """
        return self._send_request("GET", _build_path("runs", run_id, "evidence", evidence_id)).content

    def cancel(self, run_id: str) -> api.RunDetail:
        """Cancel the run `run_id` and return its state. A run that has already finished is unchanged."""
        return self._request_model(api.RunDetail, "POST", _build_path("runs", run_id, "cancel"))

    def rejudge(self, run_id: str, options: api.Rejudging | None = None, *, key: str | None = None) -> api.RunDetail:
        """Queue a new run of the same task and submission. The original run is unchanged.

        Args:
            run_id: The id of the run to rejudge.
            options: The models, the sample count, and whether to collect new evidence. By default, the archived
                evidence is reused.
            key: An idempotency key, as for `submit`.

        Returns:
            The queued run, whose `parent` is `run_id`.
        """
        return self._post_json(api.RunDetail, _build_path("runs", run_id, "rejudge"), options or api.Rejudging(), key)

    def retry(self, run_id: str, *, key: str | None = None) -> api.RunDetail:
        """Queue a failed or cancelled run again, with the same judges. The new run replaces it in its batch.

        Args:
            run_id: The run's id.
            key: An idempotency key, as for `submit`.

        Raises:
            ServiceError: The run has not failed or been cancelled (HTTP 409).
        """
        return self._post_json(api.RunDetail, _build_path("runs", run_id, "retry"), api.RequestBody(), key)

    def get_submission(self, submission_id: str) -> api.SubmissionInfo:
        """Return the submission whose id is `RunInfo.submission_id`, with all its runs and decisions."""
        return self._request_model(api.SubmissionInfo, "GET", _build_path("submissions", submission_id))

    def delete_run(self, run_id: str) -> None:
        """Delete a run. Requires the admin role.

        Raises:
            ServiceError: The run has not ended, or has a label or an appeal (HTTP 409).
        """
        self._send_request("DELETE", _build_path("runs", run_id))

    def delete_submission(self, submission_id: str) -> None:
        """Delete a submission with all its runs, labels and appeals. Requires the admin role.

        Raises:
            ServiceError: One of its runs has not ended (HTTP 409).
        """
        self._send_request("DELETE", _build_path("submissions", submission_id))

    def prune_archive(self, options: api.PruneRequest | None = None) -> api.PruneSummary:
        """Delete the runs that `options` selects, then the files that nothing references. Requires the admin role."""
        return self._post_json(api.PruneSummary, "/prune", options or api.PruneRequest())

    def list_batches(self) -> Iterator[api.BatchSummary]:
        """Iterate over the batches that the caller can read, newest first. Pages are requested lazily."""
        return self._iter_page_items(api.Page[api.BatchSummary], "/batches")

    def get_batch(self, batch_id: str) -> api.BatchInfo:
        """Return the run ids, status counts and cost of the batch `batch_id`."""
        return self._request_model(api.BatchInfo, "GET", _build_path("batches", batch_id))

    def cancel_batch(self, batch_id: str) -> api.BatchInfo:
        """Cancel every unfinished run of the batch `batch_id`, and return the batch."""
        return self._request_model(api.BatchInfo, "POST", _build_path("batches", batch_id, "cancel"))

    def rejudge_batch(
        self, batch_id: str, options: api.BatchRejudging | None = None, *, key: str | None = None
    ) -> api.BatchInfo:
        """Queue a new batch that rejudges the runs of a batch. The original batch is unchanged.

        Args:
            batch_id: The id of the batch to rejudge.
            options: The options of `rejudge`, and the spending cap of the new batch.
            key: An idempotency key, as for `submit_batch`.

        Returns:
            The new batch.
        """
        path = _build_path("batches", batch_id, "rejudge")
        return self._post_json(api.BatchInfo, path, options or api.BatchRejudging(), key)

    def retry_batch(
        self, batch_id: str, *, spending_cap_usd: float | None = None, key: str | None = None
    ) -> api.BatchInfo:
        """Queue the failed and cancelled runs of a batch again, with the same judges, and return the batch.

        Args:
            batch_id: The batch's id.
            spending_cap_usd: Replaces the batch's spending cap, which includes what the batch has already spent.
            key: An idempotency key, as for `submit_batch`.
        """
        options = api.BatchRetry(spending_cap_usd=spending_cap_usd)
        return self._post_json(api.BatchInfo, _build_path("batches", batch_id, "retry"), options, key)

    def get_batch_changes(self, batch_id: str) -> list[api.RunChange]:
        """Compare each run of a rejudged batch with its earlier run. The runs that changed come first."""
        response = self._send_request("GET", _build_path("batches", batch_id, "changes"))
        return [api.RunChange.model_validate(change) for change in response.json()]

    def appeal(self, run_id: str, note: str = "", criterion: str | None = None) -> None:
        """Request human review of a run.

        Args:
            run_id: The run's id.
            note: The reason for the appeal, in at most 4,000 characters.
            criterion: The id of the criterion to review. Defaults to every criterion without full credit.

        Raises:
            ServiceError: No criterion can be queued. The message says why.
        """
        self._send_request("POST", _build_path("runs", run_id, "appeals"), json={"criterion": criterion, "note": note})

    def list_appeals(self, run_id: str) -> list[Appeal]:
        """Return the appeals of the run's submission, with their states and outcomes."""
        response = self._send_request("GET", _build_path("runs", run_id, "appeals"))
        return [Appeal.model_validate(appeal) for appeal in response.json()]

    def review_items(self, **filters: str) -> Iterator[ReviewItem]:
        """Iterate over the review queue, oldest first. Requires the reviewer or admin role.

        Args:
            **filters: Required values of `state` (`open`, `contested` or `settled`), `run`, `batch`, `task`,
                `criterion`, `reason` or `assignee`.
        """
        return self._iter_page_items(api.Page[ReviewItem], "/review/items", **filters)

    def next_review(self) -> ReviewItem | None:
        """Lease the oldest review item that the caller can decide. Requires the reviewer or admin role.

        Returns:
            The leased item, or None if no item is available.
        """
        response = self._send_request("POST", "/review/next")
        return ReviewItem.model_validate_json(response.content) if response.content else None

    def decide(self, item_id: int, grade: str, note: str = "") -> ReviewItem:
        """Record the caller's grade for a review item. Requires the reviewer or admin role.

        On a contested item that the caller has leased, the grade is the adjudication.

        Args:
            item_id: The `id` of a `ReviewItem`.
            grade: `PASS`, `PARTIAL` or `FAIL`, or `0` to `4` for a file task.
            note: The reason for the grade, in at most 4,000 characters.

        Returns:
            The updated item.
        """
        decision = api.ReviewDecision(grade=grade, note=note)
        return self._post_json(ReviewItem, f"/review/items/{item_id}/decision", decision)

    def export_labels(self, format: Literal["jsonl", "csv"] = "jsonl") -> bytes:
        """Return the reviewers' labels as the content of a file in `format`. Requires the reviewer or admin role."""
        return self._send_request("GET", "/labels", params={"format": format}).content

    def import_labels(self, path: str | Path) -> api.ImportSummary:
        """Import the labels in a file atomically. Requires the admin role.

        Args:
            path: A `.jsonl`, `.csv` or `.xlsx` file.

        Returns:
            The numbers of labels that were added, edited and unchanged, and the items that changed.

        Raises:
            InputError: `path` cannot be read, or contains an invalid label.
        """
        with ExitStack() as stack:
            return self._request_model(api.ImportSummary, "POST", "/labels", files={"file": pack_upload(path, stack)})

    def _upload_submissions(
        self,
        response_type: type[ModelT],
        path: str,
        file_field: str,
        submissions: Sequence[Submission],
        data: dict[str, Any],
        judging: api.Judging | None,
        idempotency_key: str | None,
    ) -> ModelT:
        fields = {**data, **(judging.model_dump() if judging else {})}
        with ExitStack() as stack:
            files: list[Any] = [
                (file_field, pack_upload(submission.source, stack, bool(submission.ref))) for submission in submissions
            ]
            files += [("blobs", ("blob", blob)) for submission in submissions for blob in submission.blobs]
            form_data = {name: value for name, value in fields.items() if value is not None}
            headers = build_idempotency_headers(idempotency_key)
            return self._request_model(response_type, "POST", path, data=form_data, files=files, headers=headers)


def _coerce_submission(source: UploadSource | Submission) -> Submission:
    return source if isinstance(source, Submission) else Submission(source)


def _build_path(*segments: str) -> str:
    return "".join(f"/{quote(segment, safe='')}" for segment in segments)
