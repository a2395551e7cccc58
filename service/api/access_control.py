"""Authentication, role checks and body size limits, applied to each route before its request body is read."""

import hmac
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response, WebSocket, WebSocketException, params, status
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from starlette.requests import HTTPConnection
from starlette.types import Message

from refuto.api import UserRole
from refuto.errors import InputError
from refuto.service.api.service_container import ServiceContainer
from refuto.service.auth_tokens import Caller, derive_key
from refuto.service.errors import ForbiddenError, UnauthenticatedError

SESSION_COOKIE = "refuto_session"
CSRF_HEADER = "X-CSRF-Token"
_MAX_JSON_BYTES = 1 << 20


def _allow_roles(*roles: UserRole) -> dict[str, Any]:
    return {"x-roles": list(roles), "security": [{"token": []}]}


# Each route passes one of these as `openapi_extra`, so the published schema and the enforced roles cannot differ.
PUBLIC: dict[str, Any] = {"security": []}
ALL_ROLES = _allow_roles("submitter", "reviewer", "admin")
SUBMITTERS = _allow_roles("submitter", "admin")
REVIEWERS = _allow_roles("reviewer", "admin")
ADMINS = _allow_roles("admin")


class GuardedRoute(APIRoute):
    """A route that authenticates and authorizes the caller before reading the request body.

    FastAPI dependencies cannot do this, because they run after an upload has been written to disk.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        access_rule = self.openapi_extra or {}
        accepts_files = bool(self.body_field and isinstance(self.body_field.field_info, params.Form))

        async def handle_request(request: Request) -> Response:
            container: ServiceContainer = request.app.state.container
            if access_rule != PUBLIC:
                caller = request.state.caller = await run_in_threadpool(_identify_caller, request, container)
                if caller.role not in (allowed_roles := access_rule.get("x-roles", [])):
                    raise ForbiddenError(
                        f"This needs the role {' or '.join(allowed_roles)}, and you are signed in as a {caller.role}."
                    )
            if any("\0" in text for text in (request.scope["path"], *request.query_params.values())):
                raise InputError("The URL contains a null character.")
            max_bytes = int(container.settings.upload_limit_mb * 2**20) if accepts_files else _MAX_JSON_BYTES
            return await handler(_enforce_body_limit(request, max_bytes))

        return handle_request


def create_guarded_router(**options: Any) -> APIRouter:
    return APIRouter(route_class=GuardedRoute, **options)


def derive_csrf_token(request: HTTPConnection) -> str:
    """Return the session's CSRF token, which pages embed and send in `CSRF_HEADER`. Other origins can do neither."""
    return derive_key(request.cookies.get(SESSION_COOKIE, ""), "csrf")


async def accept_reviewer_websocket(websocket: WebSocket, container: ServiceContainer) -> Caller:
    """Accept the handshake of a signed-in reviewer or admin, and reject any other with HTTP 403.

    A page cannot set headers on a handshake, so it sends its CSRF token as the subprotocol.
    """
    session, csrf_token = websocket.cookies.get(SESSION_COOKIE, ""), derive_csrf_token(websocket)
    caller = await run_in_threadpool(container.token_store.find_caller_by_session, session)
    is_csrf_valid = hmac.compare_digest("".join(websocket.scope["subprotocols"]).encode(), csrf_token.encode())
    if not (caller and caller.is_staff and is_csrf_valid):
        raise WebSocketException(status.WS_1008_POLICY_VIOLATION)
    await websocket.accept(csrf_token)
    return caller


def _identify_caller(request: Request, container: ServiceContainer) -> Caller:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        if caller := container.token_store.find_caller_by_token(token.strip()):
            return caller
        raise UnauthenticatedError("The token is not known. It may have been revoked.")
    if not (caller := container.token_store.find_caller_by_session(request.cookies.get(SESSION_COOKIE, ""))):
        if CSRF_HEADER in request.headers:  # Only pages send it.
            raise UnauthenticatedError("You have been signed out. Sign in again in another tab, then reload this page.")
        raise UnauthenticatedError("Sign in at /signin. A program sends its token as `Authorization: Bearer TOKEN`.")
    is_csrf_valid = hmac.compare_digest(
        request.headers.get(CSRF_HEADER, "").encode(), derive_csrf_token(request).encode()
    )
    if request.method not in ("GET", "HEAD") and not is_csrf_valid:
        raise ForbiddenError("This page is from an earlier sign-in, so its CSRF token is invalid. Reload the page.")
    return caller


def _enforce_body_limit(request: Request, max_bytes: int) -> Request:
    size_error = HTTPException(413, f"The request is larger than the limit of {max_bytes / 2**20:g} MB.")
    if int(request.headers.get("Content-Length", 0)) > max_bytes:
        raise size_error
    received_bytes = 0

    async def receive_message() -> Message:
        nonlocal received_bytes
        message = await request.receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > max_bytes:
            raise size_error
        return message

    return Request(request.scope, receive_message)


async def _get_caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _get_container(request: Request) -> ServiceContainer:
    container: ServiceContainer = request.app.state.container
    return container


CurrentCaller = Annotated[Caller, Depends(_get_caller)]
InjectedContainer = Annotated[ServiceContainer, Depends(_get_container)]
