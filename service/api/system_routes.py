"""Health, metrics, the models on offer, and browser sessions."""

from fastapi import Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select

from refuto.service.api.access_control import (
    ADMINS,
    ALL_ROLES,
    PUBLIC,
    SESSION_COOKIE,
    CurrentCaller,
    InjectedContainer,
    create_guarded_router,
)
from refuto.service.auth_tokens import SESSION_LIFETIME_SECONDS

router = create_guarded_router(tags=["system"])


@router.get("/healthz", openapi_extra=PUBLIC)
def get_health(service: InjectedContainer) -> dict[str, str]:
    """200 while the database answers."""
    with service.archive.engine.connect() as connection:
        connection.execute(select(1))
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}, openapi_extra=ADMINS)
def get_metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/models", openapi_extra=ALL_ROLES)
def list_models(service: InjectedContainer) -> list[str]:
    """The models that callers may choose."""
    return list(service.job_factory.policy.models)


@router.post("/v1/session", status_code=204, openapi_extra=ALL_ROLES)
def sign_in(service: InjectedContainer, caller: CurrentCaller, request: Request, response: Response) -> None:
    """Trade a token for a cookie, so that a browser never has to keep the token."""
    session = service.token_store.create_session(caller)
    response.set_cookie(
        SESSION_COOKIE, session, SESSION_LIFETIME_SECONDS, httponly=True, secure=request.url.scheme == "https"
    )


@router.delete("/v1/session", status_code=204, openapi_extra=ALL_ROLES)
def sign_out(service: InjectedContainer, request: Request, response: Response) -> None:
    """End the browser's session."""
    service.token_store.delete_session(request.cookies.get(SESSION_COOKIE, ""))
    response.delete_cookie(SESSION_COOKIE)
