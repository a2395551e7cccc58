"""Classifies the failure of one attempt of a model call, for both the model clients and the model proxy."""

import json
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import httpx2

_NUMBER_PATTERN = r"\d+(?:\.\d+)?"
_CONTEXT_OVERFLOW_PATTERN = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long|input token count|maximum model length"
    r"|maximum prompt length|reduce the length of the messages|`inputs` (tokens|must have less than)",
    re.IGNORECASE,
)
_STATED_WINDOW_PATTERN = re.compile(
    r"(?:context size \(|maximum context length is |tokens allowed \(|tokens > )(\d{4,8})\b", re.IGNORECASE
)
_IMAGE_LIMIT_PATTERN = re.compile(
    r"at most (\d{1,6}) image|not a multimodal model|image input is not supported|support (image|multimodal)"
    r"|image_url is only supported|required for image input|unknown variant .image_url",
    re.IGNORECASE,
)
_SHARED_CONTEXT_FULL_MESSAGE = "Context size has been exceeded"
"""llama-server's error when concurrent calls fill the context that they share. Each of them may fit on its own."""
_EXHAUSTED_QUOTA_PATTERN = re.compile(
    r"insufficient_quota|credit_balance_exhausted|enforced_spend_limit_reached|(spend|usage)_limit_exceeded"
    r"|quotaId\W+\w*PerDay"  # Google sends a `RetryInfo` of a few seconds even when a daily quota is exhausted.
)
_STATUSES_BY_ERROR_NAME = {
    "rate_?limit|throttl|resource_exhausted|insufficient_quota": 429,
    "overloaded": 529,
    "authentication|permission|billing|not_found": 403,
    "invalid_|validation|context_length|bad_?request": 400,
}


class ProviderCallError(Exception):
    """One attempt of a call failed. The message may contain a credential, so this must not propagate to callers."""

    def __init__(self, message: str, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @classmethod
    def from_response(cls, response: "httpx2.Response") -> Self:
        status, body = response.status_code, response.text
        return cls(f"HTTP {status}: {body}", status, parse_retry_after(response.headers, body))

    @classmethod
    def from_error_object(cls, error: object) -> Self:
        """Convert an error that is part of an HTTP 200 response. Its code or type determines `status`."""
        status, body = _infer_status(error if isinstance(error, dict) else {}), json.dumps(error, ensure_ascii=False)
        return cls(f"error {status} in the response: {body}", status, parse_retry_after({}, body))

    @classmethod
    def from_network_error(cls, error: BaseException) -> "ProviderCallError":
        if isinstance(error, ProviderCallError):  # An SDK wrapped an error of the transport.
            return error
        return cls(f"the connection failed: {str(error) or type(error).__name__}")

    @property
    def is_context_overflow(self) -> bool:
        """Whether the server rejected the request for its size."""
        return self.status == 413 or (
            self.status in (400, 422, 500) and _CONTEXT_OVERFLOW_PATTERN.search(str(self)) is not None
        )

    @property
    def stated_context_window(self) -> int | None:
        window_match = _STATED_WINDOW_PATTERN.search(str(self))
        return int(window_match[1]) if window_match else None

    @property
    def stated_max_images(self) -> int | None:
        """The number of images that the model accepts, if the server rejected the request for its images."""
        limit_match = _IMAGE_LIMIT_PATTERN.search(str(self)) if self.status in (400, 404, 422, 500, 501) else None
        return int(limit_match[1] or 0) if limit_match else None

    @property
    def is_throttled(self) -> bool:
        """Whether the endpoint is rate limiting or overloaded. A 429 for an exhausted quota does not count."""
        if self.status == 500:
            return _SHARED_CONTEXT_FULL_MESSAGE in str(self)
        return self.status in (429, 529) and not _EXHAUSTED_QUOTA_PATTERN.search(str(self))

    @property
    def is_transient(self) -> bool:
        if self.status is None or self.is_throttled:
            return True
        is_too_large = self.is_context_overflow or self.stated_max_images is not None
        return (self.status in (408, 409) or self.status >= 500) and not is_too_large

    def matches_rejection(self, pattern: str) -> bool:
        """Return whether the status is 400 or 422 and the message matches the regular expression `pattern`."""
        return self.status in (400, 422) and re.search(pattern, str(self), re.IGNORECASE) is not None


class IdleTimeoutError(ProviderCallError):
    """The server sent no data within the idle timeout."""

    @classmethod
    def from_timeout(cls, timeout_seconds: float) -> Self:
        return cls(f"the call timed out: no data for {timeout_seconds:g} s (REFUTO_MODEL_IDLE_TIMEOUT).")


def parse_retry_after(headers: Mapping[str, str], body: str = "") -> float | None:
    """Return the retry delay in seconds, from `retry-after-ms`, `Retry-After` or Google's `RetryInfo`, or None."""
    header = headers.get("retry-after", "")
    if re.fullmatch(_NUMBER_PATTERN, milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    if re.fullmatch(_NUMBER_PATTERN, header):
        return float(header)
    if date := parsedate_tz(header):
        return max(0.0, mktime_tz(date) - time.time())
    delay_match = re.search(rf'retryDelay[\\":\s]+({_NUMBER_PATTERN})s', body)  # A gateway may escape the quotes.
    return float(delay_match[1]) if delay_match else None


def _infer_status(error: Mapping[str, object]) -> int:
    names = [str(error.get(key, "")) for key in ("code", "status", "status_code", "type")]
    if numeric_code := next((name for name in names if re.fullmatch(r"[45]\d\d", name)), None):
        return int(numeric_code)
    text = " ".join(names).lower()
    return next((status for pattern, status in _STATUSES_BY_ERROR_NAME.items() if re.search(pattern, text)), 500)
