"""The HTTP layer of `Client`: authentication, retries, pagination and the conversion of errors."""

import secrets
from collections.abc import Iterator
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx2
from pydantic import BaseModel, SecretStr, ValidationError
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_exponential_jitter

from refuto import api
from refuto.errors import SERVICE_UNREACHABLE, InputError, NotFoundError, RefutoError, SubmissionError
from refuto.settings import SettingsGroup

ModelT = TypeVar("ModelT", bound=BaseModel)

_RETRYABLE_STATUSES = (None, 429, 502, 503, 504)
"""The values of `ServiceError.status` after which a request is retried."""


class ServiceError(RefutoError):
    """The service is unreachable, or responded with an error other than invalid input.

    Attributes:
        status: The HTTP status code, or None if no response was received.
        retry_after: The seconds in the `Retry-After` header, or 0 if there was none.
    """

    error_code = "service_failed"

    def __init__(
        self, message: str, status: int | None = None, retry_after: float = 0, *, error_code: str | None = None
    ) -> None:
        super().__init__(message, error_code=error_code)
        self.status = status
        self.retry_after = retry_after


class ClientSettings(SettingsGroup):
    """The defaults for the `url` and `token` arguments of `Client`."""

    url: str = "http://127.0.0.1:8000"
    token: SecretStr = SecretStr("")


class BaseClient:
    """Sends requests to the service. `Client` documents the parameters."""

    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float = 60) -> None:
        settings = ClientSettings()
        token = token or settings.token.get_secret_value()
        if not token:
            raise InputError("The service requires a token. Pass `token`, or set REFUTO_TOKEN.")
        self._retry_timeout = patience
        self._http = httpx2.Client(
            base_url=f"{(url or settings.url).rstrip('/')}/v1",
            headers={"Authorization": f"Bearer {token.strip()}"},
            timeout=httpx2.Timeout(300, connect=10, pool=None),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the HTTP connections. Runs that were submitted continue in the service."""
        self._http.close()

    def _post_json(
        self, response_type: type[ModelT], path: str, body: BaseModel, idempotency_key: str | None = None
    ) -> ModelT:
        headers = build_idempotency_headers(idempotency_key)
        return self._request_model(response_type, "POST", path, json=body.model_dump(mode="json"), headers=headers)

    def _iter_page_items(self, page_type: type[api.Page[ModelT]], path: str, **params: Any) -> Iterator[ModelT]:
        while True:
            page = self._request_model(page_type, "GET", path, params={**params, "limit": 200})
            yield from page.items
            if page.next is None:
                return
            params["cursor"] = page.next

    def _request_model(self, response_type: type[ModelT], method: str, path: str, **request_options: Any) -> ModelT:
        return response_type.model_validate_json(self._send_request(method, path, **request_options).content)

    def _send_request(self, method: str, path: str, **request_options: Any) -> httpx2.Response:
        def send_once() -> httpx2.Response:
            try:
                return check_response(self._http.request(method, path, **request_options))
            except httpx2.TransportError as error:
                message = f"Cannot reach the service at {self._http.base_url}: {error}"
                raise ServiceError(message, error_code=SERVICE_UNREACHABLE) from error

        retrier = Retrying(
            retry=retry_if_exception(_is_retryable),
            stop=stop_after_delay(self._retry_timeout),
            wait=_calculate_retry_delay,
            reraise=True,
        )
        return retrier(send_once)


def build_idempotency_headers(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": quote(key) if key else secrets.token_hex(16)}


def _is_retryable(error: BaseException) -> bool:
    return isinstance(error, ServiceError) and error.status in _RETRYABLE_STATUSES


def _calculate_retry_delay(state: RetryCallState) -> float:
    retry_after: float = getattr(state.outcome and state.outcome.exception(), "retry_after", 0)
    return max(retry_after, wait_exponential_jitter(0.1, max=3, jitter=0.1)(state))


def check_response(response: httpx2.Response) -> httpx2.Response:
    """Return `response` if it is successful, and otherwise raise the exception for its status."""
    if response.is_success:
        return response
    status = response.status_code
    try:
        problem = api.ProblemDetails.model_validate_json(response.read())
        detail, error_code = problem.detail, problem.error_code
    except ValidationError:
        detail, error_code = f"{response.url} returned HTTP {status} {response.reason_phrase}.", None
    if status == 404:
        raise NotFoundError(detail, error_code=error_code)
    if status == 413 or error_code == SubmissionError.error_code:
        raise SubmissionError(detail, error_code=error_code)
    if status in (400, 422):
        raise InputError(detail, error_code=error_code)
    retry_after = response.headers.get("Retry-After", "")
    raise ServiceError(detail, status, int(retry_after) if retry_after.isdecimal() else 0, error_code=error_code)
