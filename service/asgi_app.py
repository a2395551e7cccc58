"""Builds the ASGI application that serves the API and the HTML pages."""

import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from refuto.api import ProblemDetails
from refuto.service.api import (
    app_session_routes,
    archive_routes,
    batch_routes,
    download_routes,
    review_routes,
    run_routes,
    system_routes,
    task_routes,
)
from refuto.service.api.prometheus_metrics import MetricsRegistry
from refuto.service.api.service_container import ServiceContainer
from refuto.service.http_serving import SECURITY_HEADERS
from refuto.service.pages import comparison_routes, draft_routes, list_routes
from refuto.service.pages import review_routes as review_pages
from refuto.service.pages import run_routes as run_pages
from refuto.service.pages.error_handlers import PROBLEM_MEDIA_TYPE, register_error_handlers

ROUTERS = [
    module.router
    for module in (
        run_routes,
        download_routes,
        batch_routes,
        archive_routes,
        task_routes,
        review_routes,
        system_routes,
        run_pages,
        list_routes,
        comparison_routes,
        review_pages,
        draft_routes,
    )
]


def create_app(container: ServiceContainer) -> FastAPI:
    error_response = {
        "description": "An error.",
        "content": {PROBLEM_MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}},
    }
    # The documentation pages are disabled because they load scripts from a CDN.
    app = _BearerAuthApp(
        title="Refuto", version=version("refuto"), docs_url=None, redoc_url=None, responses={"default": error_response}
    )
    app.state.container = container
    app.state.metrics = MetricsRegistry(container.archive.engine)
    for router in (*ROUTERS, app_session_routes.router):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "pages" / "static"))
    app.add_middleware(_HeadersAndMetricsMiddleware, metrics=app.state.metrics)
    register_error_handlers(app)
    return app


class _BearerAuthApp(FastAPI):
    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema


class _HeadersAndMetricsMiddleware:
    """Adds security headers to every response and records request durations."""

    def __init__(self, app: ASGIApp, metrics: MetricsRegistry) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
                # Record only matched routes and methods; otherwise any client could create unlimited label values.
                if scope["method"] in getattr(scope.get("route"), "methods", ()):
                    histogram = self._metrics.request_durations.labels(
                        scope["method"], scope["route"].path, message["status"]
                    )
                    histogram.observe(time.perf_counter() - start_time)
            await send(message)

        await self._app(scope, receive, send_with_headers)
