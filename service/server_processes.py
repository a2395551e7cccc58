"""Runs the two process types: the API server, with an optional embedded worker, and a standalone worker."""

import asyncio
import logging
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

import uvicorn

from refuto.archive import Archive
from refuto.errors import ArchiveError
from refuto.judge.engine import Engine
from refuto.models.client import ModelClient
from refuto.models.settings import ModelSettings
from refuto.service.auth_tokens import AuthTokenStore
from refuto.service.http_serving import create_listener
from refuto.service.jobs.job_queue import migrate_dbos_tables
from refuto.service.jobs.job_worker import JobWorker, generate_worker_id
from refuto.service.jobs.model_call_limiter import DatabaseCallLimiter
from refuto.service.jobs.model_reply_store import DatabaseReplyStore
from refuto.service.settings import JudgingPolicy, ServiceSettings
from refuto.settings import Settings

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


async def run_api_server(
    settings: Settings,
    policy: JudgingPolicy,
    host: str,
    port: int,
    *,
    with_worker: bool,
    drafts_directory: Path | None = None,
) -> None:
    from refuto.service.api.service_container import ServiceContainer
    from refuto.service.asgi_app import create_app

    service_settings = ServiceSettings(drafts=drafts_directory) if drafts_directory else ServiceSettings()
    async with AsyncExitStack() as stack:
        # Bind first: if the port is in use, the first admin token, which is printed only once, must not be created.
        listener = stack.enter_context(create_listener(host, port))
        engine, worker = await stack.enter_async_context(_open_engine_and_worker(settings, service_settings))
        token_store = AuthTokenStore(engine.archive.engine)
        first_token = token_store.initialize_credentials()
        _print_startup_message(listener, first_token)
        app = create_app(ServiceContainer(engine, service_settings, policy, worker.wake_queue))
        if with_worker:
            await stack.enter_async_context(worker.run_in_background())
        for signal_number in _STOP_SIGNALS:
            # Uvicorn re-raises the signal after it stops, which would kill the worker before it unregisters.
            signal.signal(signal_number, lambda *_: None)
        config = uvicorn.Config(
            app, log_level="warning", lifespan="off", ws="websockets-sansio", timeout_graceful_shutdown=3
        )
        await uvicorn.Server(config).serve([listener])


async def run_worker(settings: Settings) -> None:
    stop_event = asyncio.Event()
    for signal_number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    async with _open_engine_and_worker(settings, ServiceSettings()) as (_, worker), worker.run_in_background():
        print(f"Worker {worker.id} is ready.", flush=True)
        await stop_event.wait()


@asynccontextmanager
async def _open_engine_and_worker(
    settings: Settings, service_settings: ServiceSettings
) -> AsyncIterator[tuple[Engine, JobWorker]]:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    worker_id = generate_worker_id()
    with closing(Archive(settings)) as archive:
        migrate_dbos_tables(archive.engine)
        with suppress(ArchiveError):  # The service also starts while the blob store is down. The first write retries.
            await asyncio.to_thread(archive.blobs.record_database)
        limiter = DatabaseCallLimiter(archive.engine, worker_id, ModelSettings().model_concurrency)
        async with (
            ModelClient(settings, DatabaseReplyStore(archive.engine), limiter) as models,
            Engine(settings, archive, models) as engine,
        ):
            yield engine, JobWorker(worker_id, engine, service_settings)


def _print_startup_message(listener: socket.socket, first_token: str | None) -> None:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    if first_token:
        # The URL fragment is not sent in requests, so the token appears in no proxy log.
        print(f"Sign in at {url}/signin#token={first_token}")
        print(f"That admin token is shown only this once. For the API: export REFUTO_TOKEN={first_token}")
    else:
        print("For a new token and its sign-in link: refuto token create NAME --role admin")
    print(f"Refuto is serving at {url}", flush=True)
