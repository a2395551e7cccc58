"""Builds jobs from API requests."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from refuto.api import BatchRejudging, BatchRetry, Judging, Rejudging, RunStatus
from refuto.errors import InputError
from refuto.judge.engine import create_rejudge_job
from refuto.models.cost_estimate import require_known_prices
from refuto.schema.run import Job, JudgingOptions, StoredTask, generate_id
from refuto.service.auth_tokens import Caller, derive_key
from refuto.service.errors import ConflictError, ForbiddenError
from refuto.service.jobs.job_queue import EnqueueRequest
from refuto.service.jobs.run_queries import RunLookup, RunQueryService
from refuto.service.settings import JudgingPolicy

_RETRYABLE_STATUSES: tuple[RunStatus, ...] = ("error", "cancelled")


class JobFactory:
    """Builds jobs with options that the operator's `JudgingPolicy` allows. A rejudge or retry keeps the run's owner."""

    def __init__(self, policy: JudgingPolicy, secret: str, run_queries: RunQueryService) -> None:
        self.policy = policy
        self._secret = secret
        self._run_queries = run_queries

    def build_options(self, task: StoredTask, judging: Judging) -> JudgingOptions:
        """Resolve `judging` into options for `task`.

        The seed is the same for all submissions to a task, and cannot be derived from another task's seed.
        """
        options = self.policy.resolve_options(judging)
        if task.needs_model and not options.models:
            raise InputError(f"{task.id} needs a model, and this service has no default. /v1/models lists the choices.")
        return options.model_copy(update={"seed": derive_key(self._secret, f"seed/{task.id}")})

    def check_batch_addition(self, caller: Caller, batch_id: str, judging: Judging) -> None:
        """Raise unless `caller` may add a run to the batch. Only the owner may, because it counts against the cap."""
        batch = self._run_queries.get_batch(caller, batch_id)
        if batch.owner != caller.name:
            raise ForbiddenError(f"Batch {batch_id!r} has another owner. Only its owner can add runs.")
        check_spending_cap(batch.spending_cap_usd, [self.policy.resolve_options(judging)])

    def create_run_rejudge_request(self, caller: Caller, run_id: str, rejudging: Rejudging) -> EnqueueRequest:
        """Rejudge a run. If it failed or was cancelled and `rejudging` selects no other judges, retry it."""
        lookup = self._run_queries.find_run(caller, run_id)
        if lookup.status in _RETRYABLE_STATUSES and self.policy.keeps_judges(lookup.job.options, rejudging):
            return self.create_run_retry_request(caller, run_id, live=rejudging.live)
        job = self._create_rejudge_job(lookup, rejudging)
        return EnqueueRequest(job.id, caller, [job], source_ids={job.id: run_id})

    def create_batch_rejudge_request(self, caller: Caller, batch_id: str, rejudging: BatchRejudging) -> EnqueueRequest:
        batch = self._run_queries.get_batch(caller, batch_id)
        jobs = [
            self._create_rejudge_job(self._run_queries.find_run(caller, run_id), rejudging) for run_id in batch.runs
        ]
        check_spending_cap(rejudging.spending_cap_usd, (job.options for job in jobs))
        request = create_batch_request(caller, jobs, rejudging.spending_cap_usd)
        source_ids = {job.id: run_id for job, run_id in zip(request.jobs, batch.runs, strict=True)}
        batch_values = {"owner": batch.owner, "parent": batch_id}
        return replace(request, source_ids=source_ids, new_batch={**(request.new_batch or {}), **batch_values})

    def create_run_retry_request(self, caller: Caller, run_id: str, *, live: bool = False) -> EnqueueRequest:
        """Retry the latest attempt of a failed or cancelled run. If that attempt has not failed, queue nothing."""
        if (status := self._run_queries.find_run(caller, run_id).status) not in _RETRYABLE_STATUSES:
            raise ConflictError(f"Run {run_id} is {status}. Only a run that failed or was cancelled can be retried.")
        lookup = self._run_queries.find_latest_attempt(caller, run_id)
        jobs = [self._create_retry_job(lookup, live)] if lookup.status in _RETRYABLE_STATUSES else []
        if lookup.job.batch:
            spending_cap_usd = self._run_queries.get_batch(caller, lookup.job.batch).spending_cap_usd
            check_spending_cap(spending_cap_usd, (job.options for job in jobs))
        source_ids = {job.id: lookup.job.id for job in jobs}
        result_id = jobs[0].id if jobs else lookup.job.id
        return EnqueueRequest(result_id, caller, jobs, source_ids=source_ids, retry_description=f"{run_id} {live}")

    def create_batch_retry_request(self, caller: Caller, batch_id: str, retry: BatchRetry) -> EnqueueRequest:
        """Retry the failed and cancelled runs of a batch, in that batch."""
        batch = self._run_queries.get_batch(caller, batch_id)
        source_ids = self._run_queries.filter_run_ids(caller, batch.runs, _RETRYABLE_STATUSES)
        jobs = [self._create_retry_job(self._run_queries.find_run(caller, run_id), False) for run_id in source_ids]
        check_spending_cap(retry.spending_cap_usd or batch.spending_cap_usd, (job.options for job in jobs))
        return EnqueueRequest(
            batch_id,
            caller,
            jobs,
            spending_cap_usd=retry.spending_cap_usd,
            source_ids={job.id: run_id for job, run_id in zip(jobs, source_ids, strict=True)},
            retry_description=batch_id,
        )

    def _create_rejudge_job(self, lookup: RunLookup, rejudging: Rejudging) -> Job:
        return _create_successor_job(lookup, self.build_options(lookup.job.task, rejudging), rejudging.live)

    def _create_retry_job(self, lookup: RunLookup, live: bool) -> Job:
        options = self.policy.restore_options(lookup.job.options)
        job = _create_successor_job(lookup, options, live or lookup.job.live)
        return job.model_copy(update={"batch": lookup.job.batch})


def create_batch_request(caller: Caller, jobs: Sequence[Job], spending_cap_usd: float | None) -> EnqueueRequest:
    """Return the request for a new batch, with new job ids that sort in the order of `jobs`."""
    batch_id, *job_ids = sorted(generate_id() for _ in range(len(jobs) + 1))
    batch_jobs = [
        job.model_copy(update={"id": job_id, "batch": batch_id}) for job, job_id in zip(jobs, job_ids, strict=True)
    ]
    return EnqueueRequest(
        batch_id, caller, batch_jobs, new_batch={"owner": caller.name}, spending_cap_usd=spending_cap_usd
    )


def check_spending_cap(spending_cap_usd: float | None, job_options: Iterable[JudgingOptions]) -> None:
    """Raise `InputError` if there is a cap that could not be enforced, because a model has no known price."""
    if spending_cap_usd:
        specs = (spec for options in job_options for spec in (*options.models, options.refuter_model) if spec)
        require_known_prices(specs)


def _create_successor_job(lookup: RunLookup, options: JudgingOptions, live: bool) -> Job:
    previous_options = lookup.job.options
    # Only the judges change, so a command-line run keeps its `offline` and `as_published` options.
    inherited_options = {
        "offline": options.offline or previous_options.offline,
        "as_published": previous_options.as_published,
    }
    options = options.model_copy(update=inherited_options)
    if lookup.run:
        return create_rejudge_job(lookup.run, options, live=live)
    if lookup.status not in _RETRYABLE_STATUSES:
        raise ConflictError(f"Run {lookup.job.id} has not ended yet.")
    # No run was archived that could be the parent, so the same job gets a new id.
    changes = {"id": generate_id(), "options": options, "batch": None, "live": live or lookup.job.live}
    return lookup.job.model_copy(update=changes)
