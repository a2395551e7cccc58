"""The dependency container of the HTTP service."""

import asyncio
from collections.abc import Callable

from refuto.archive.review_queries import get_review_settings
from refuto.archive.submission_queries import rescore_pending_submissions
from refuto.judge.engine import Engine
from refuto.judge.subject_registry import apply_decisions
from refuto.service.auth_tokens import AuthTokenStore
from refuto.service.jobs.job_factory import JobFactory
from refuto.service.jobs.job_queue import JobQueue
from refuto.service.jobs.job_status_watcher import JobStatusWatcher
from refuto.service.jobs.run_queries import RunQueryService
from refuto.service.jobs.task_registry import TaskRegistry
from refuto.service.review.review_queue import ReviewQueue
from refuto.service.settings import JudgingPolicy, ServiceSettings


class ServiceContainer:
    """The dependencies of routes and pages. All state is in the database, so several API processes can share it."""

    def __init__(
        self, engine: Engine, settings: ServiceSettings, policy: JudgingPolicy, wake_worker: Callable[[], None]
    ) -> None:
        database = engine.archive.engine
        rescore_pending_submissions(database, apply_decisions)
        self.engine = engine
        self.archive = engine.archive
        self.settings = settings
        self.token_store = AuthTokenStore(database)
        self.task_registry = TaskRegistry(database)
        self.run_queries = RunQueryService(engine.archive)
        self.job_factory = JobFactory(policy, self.token_store.get_secret(), self.run_queries)
        self.job_queue = JobQueue(database, settings, wake_worker)
        self.app_session_slots = asyncio.Semaphore(settings.app_sessions)
        self.job_watcher = JobStatusWatcher(database)
        self.review_queue = ReviewQueue(engine.archive, get_review_settings())
