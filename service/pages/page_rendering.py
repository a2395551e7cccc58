"""Renders the service's page templates."""

from functools import cache

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment

from refuto.archive import Archive
from refuto.judge.subject_registry import get_subject_class
from refuto.schema.run import Run
from refuto.service.api.access_control import derive_csrf_token
from refuto.service.pages.fragment_cache import render_cached
from refuto.service.reports.runs import EvidencePresenter, get_template_environment

_RESERVATION_SECONDS = 60
"""The lease on an item that a page takes from the queue, until the reviewer starts to work on it."""


def render_page(request: Request, template_name: str, /, status_code: int = 200, **values: object) -> HTMLResponse:
    """Render `<template_name>.html` with `values`, the current user, the CSRF token and the request path."""
    template = get_page_environment().get_template(f"{template_name}.html")
    # The key is not `caller`, which Jinja reserves for `call` blocks.
    current_user = getattr(request.state, "caller", None)
    values["has_drafts"] = request.app.state.container.settings.drafts is not None
    html = template.render(
        current_user=current_user, csrf_token=derive_csrf_token(request), path=request.scope["path"], **values
    )
    return HTMLResponse(html.encode(errors="replace"), status_code)


def create_evidence_presenter(run: Run, archive: Archive) -> EvidencePresenter:
    return EvidencePresenter(run, archive.blobs, lambda evidence: f"/v1/runs/{run.id}/evidence/{evidence.id}")


@cache
def get_page_environment() -> Environment:
    environment = get_template_environment("refuto.service.pages", "refuto.service.reports.comparison")
    environment.globals["get_subject_class"] = get_subject_class
    environment.globals["reservation_seconds"] = _RESERVATION_SECONDS
    environment.globals["render_cached"] = render_cached
    environment.auto_reload = False
    return environment
