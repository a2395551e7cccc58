"""The code and message with which an exception is stored in a run."""

from dataclasses import dataclass

from refuto.errors import DISK_FULL, INTERNAL_ERROR, RefutoError, is_disk_full
from refuto.utilities.text_formatting import replace_surrogates


@dataclass(frozen=True)
class ErrorInfo:
    """The code and message with which an error is stored."""

    code: str
    message: str


def describe_error(error: Exception) -> ErrorInfo:
    """Return the code and message of `error`. An unexpected exception gets `INTERNAL_ERROR`."""
    if isinstance(error, RefutoError):
        return ErrorInfo(error.error_code, replace_surrogates(str(error)))
    if is_disk_full(error):
        message = f"The disk is full: {error}. Free some space, or set TMPDIR to a directory on a larger disk."
        return ErrorInfo(DISK_FULL, replace_surrogates(message))
    return ErrorInfo(INTERNAL_ERROR, f"Refuto itself failed: {error!r}")
