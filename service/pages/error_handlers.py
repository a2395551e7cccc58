"""Errors as problem+json for programs, and as a page for people."""

import logging
from http import HTTPStatus
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.exceptions import HTTPException

from refuto.api import ProblemDetails
from refuto.errors import INTERNAL_ERROR, ArchiveError, InputError, NotFoundError
from refuto.service.errors import ConflictError, ForbiddenError, QueueFullError, UnauthenticatedError
from refuto.service.pages.page_rendering import render_page
from refuto.utilities.text_formatting import replace_surrogates

logger = logging.getLogger(__name__)

PROBLEM_MEDIA_TYPE = "application/problem+json"

_STATUS_BY_ERROR_TYPE = {
    UnauthenticatedError: 401,
    ForbiddenError: 403,
    NotFoundError: 404,
    ConflictError: 409,
    QueueFullError: 429,
}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "2"}, 503: {"Retry-After": "2"}}
_UNAVAILABLE_ERRORS = (ArchiveError, OperationalError, PoolTimeoutError)


def register_error_handlers(app: FastAPI) -> None:
    for error_type in (InputError, HTTPException, RequestValidationError, *_UNAVAILABLE_ERRORS, Exception):
        app.add_exception_handler(error_type, _build_error_response)


async def _build_error_response(request: Request, error: Exception) -> Response:
    status, detail = _get_status_and_detail(error)
    # A detail may repeat the request's own words, which need not be valid Unicode.
    problem = ProblemDetails(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=replace_surrogates(detail),
        error_code=_get_error_code(error, status),
    )
    headers = getattr(error, "headers", None) or _HEADERS_BY_STATUS.get(status)
    path = request.scope["path"]
    if path.startswith("/v1/") or "text/html" not in request.headers.get("Accept", ""):
        return JSONResponse(problem.model_dump(), status, headers, PROBLEM_MEDIA_TYPE)
    if status == 401:
        return RedirectResponse(f"/signin?{urlencode({'next': f'{path}?{request.url.query}'.rstrip('?')})}", 303)
    return render_page(request, "problem", status_code=status, problem=problem)


def _get_error_code(error: Exception, status: int) -> str:
    if isinstance(error, InputError):
        return error.error_code
    if isinstance(error, _UNAVAILABLE_ERRORS):
        return ArchiveError.error_code
    if status >= 500:
        return INTERNAL_ERROR
    # The framework's exceptions get the code of the error class that has the same HTTP status.
    error_classes = (
        error_class for error_class, class_status in _STATUS_BY_ERROR_TYPE.items() if class_status == status
    )
    return next(error_classes, InputError).error_code


def _get_status_and_detail(error: Exception) -> tuple[int, str]:
    if isinstance(error, InputError):
        return _STATUS_BY_ERROR_TYPE.get(type(error), 422), str(error)
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        messages = (
            f"{'.'.join(map(str, violation['loc'][1:] or violation['loc']))}: {violation['msg']}."
            for violation in error.errors()[:5]
        )
        return 422, " ".join(messages)
    if isinstance(error, _UNAVAILABLE_ERRORS):
        logger.error("The archive is unavailable: %s", getattr(error, "orig", error))
        return 503, "The archive cannot be reached. The service's log has the cause."
    return 500, "Refuto failed. The service's log has the cause."
