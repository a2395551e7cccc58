"""The backoff and stop conditions for retrying a failed model call."""

import random
from collections.abc import Callable

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from refuto.models.provider_errors import IdleTimeoutError, ProviderCallError
from refuto.models.settings import ModelSettings

MAX_RETRY_AFTER_SECONDS = 120
"""A longer `Retry-After` indicates an exhausted quota. The call then fails instead of appearing to hang."""
_MAX_BACKOFF_SECONDS = 30
_EXTRA_THROTTLED_ATTEMPTS = 3
"""With the default settings, the total backoff then exceeds the window of a per-minute rate limit."""
_MAX_ATTEMPTS = 100


class RetryPolicy:
    """The retry state of one call. The throttle count is reset whenever another call to the endpoint succeeds."""

    def __init__(self, settings: ModelSettings, get_success_count: Callable[[], int]) -> None:
        self._settings = settings
        self._get_success_count = get_success_count
        self._last_success_count = get_success_count()
        self._throttle_count = self._failure_count = self._timeout_count = 0

    def create_retrier(self) -> AsyncRetrying:
        return AsyncRetrying(
            retry=retry_if_exception_type((ProviderCallError, TimeoutError)),
            wait=self._record_failure,
            stop=self._should_stop,
            reraise=True,
        )

    def _record_failure(self, state: RetryCallState) -> float:
        """Count the failure and return the delay in seconds. Tenacity calls this before `_should_stop`."""
        error = _get_exception(state)
        if isinstance(error, IdleTimeoutError) or not isinstance(error, ProviderCallError):
            self._timeout_count += 1
            return 0
        if error.is_throttled:
            success_count = self._get_success_count()
            self._throttle_count = self._throttle_count + 1 if success_count == self._last_success_count else 1
            self._last_success_count = success_count
        else:
            self._failure_count += 1
        exponent = (self._throttle_count if error.is_throttled else self._failure_count) - 1
        backoff = min(_MAX_BACKOFF_SECONDS, self._settings.model_backoff * 2.0**exponent) * random.uniform(1, 1.25)
        return max(error.retry_after or 0, backoff)

    def _should_stop(self, state: RetryCallState) -> bool:
        error, max_attempts = _get_exception(state), self._settings.model_attempts
        if isinstance(error, ProviderCallError) and (
            not error.is_transient or (error.retry_after or 0) > MAX_RETRY_AFTER_SECONDS
        ):
            return True
        return (
            self._failure_count >= max_attempts
            or self._timeout_count >= min(2, max_attempts)
            or self._throttle_count >= max_attempts + _EXTRA_THROTTLED_ATTEMPTS
            or state.attempt_number >= _MAX_ATTEMPTS
        )


def _get_exception(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None
