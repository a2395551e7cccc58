"""Serves the annotation page on a loopback port."""

import secrets
from contextlib import closing
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from refuto.errors import NotFoundError, RefutoError
from refuto.models.client import ModelClient
from refuto.rubrics.benchmarks.askstream.annotations import SUBTASKS
from refuto.rubrics.benchmarks.askstream.authoring.draft_store import DraftStore
from refuto.rubrics.benchmarks.askstream.authoring.video_draft import TYPE_ONE_SUBTASKS
from refuto.schema.model_spec import ModelSpec
from refuto.service.annotation.api_routes import AnnotationContext, router
from refuto.service.annotation.frame_preview import FramePreviewer
from refuto.service.http_serving import SECURITY_HEADERS, create_listener
from refuto.service.reports.runs import get_template_environment
from refuto.settings import Settings

_HOST = "127.0.0.1"


async def serve_annotation_page(directory: Path, port: int, model_spec: ModelSpec | None, settings: Settings) -> None:
    """Print the page's URL, and serve it until the process receives SIGINT or SIGTERM."""
    with create_listener(_HOST, port) as listener, closing(FramePreviewer()) as previewer:
        async with ModelClient(settings) as models:
            context = AnnotationContext(DraftStore(directory), previewer, models, model_spec, secrets.token_hex(16))
            headers = list(SECURITY_HEADERS.items())
            config = uvicorn.Config(
                _create_app(context), log_level="warning", ws="none", headers=headers, timeout_graceful_shutdown=3
            )
            print(f"Annotate at http://{_HOST}:{listener.getsockname()[1]}/#token={context.token}", flush=True)
            await uvicorn.Server(config).serve([listener])


def _create_app(context: AnnotationContext) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.context = context
    app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    template = get_template_environment("refuto.service.annotation", "refuto.service.pages").get_template(
        "annotate.html"
    )

    @app.get("/")
    def get_page() -> HTMLResponse:
        return HTMLResponse(template.render(subtasks=SUBTASKS, type_one_subtasks=TYPE_ONE_SUBTASKS))

    @app.exception_handler(RefutoError)
    @app.exception_handler(OSError)
    def build_error_response(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFoundError) else 422)

    return app
