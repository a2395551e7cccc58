"""The exception tree and the error codes.

Codes are stored in run records and returned by the HTTP API, so an existing code must never change. Branch on the
class or the code of an error, never on its message.
"""

import errno

INTERNAL_ERROR = "internal_error"
"""An unexpected exception, which indicates a bug in Refuto."""
AUDIT_FAILED = "audit_failed"
"""A ruling or finding still had violations after the audit's retry."""
EVIDENCE_MISSING = "evidence_missing"
"""A rejudge needs evidence that the parent run did not archive, and that it cannot collect."""
DISK_FULL = "disk_full"
"""A write failed because a disk or a disk quota of the host is full."""
ROLLOUT_FAILED = "rollout_failed"
"""The harness could not run the agent, so there is no submission to judge."""
ATTEMPTS_EXHAUSTED = "attempts_exhausted"
"""The service started the job the maximum number of times, and no attempt archived a run."""
LAUNCH_PLAN_UNKNOWN = "launch_plan_unknown"
"""The submission contains a program, but no command that starts it was found."""
DEPENDENCY_UNAVAILABLE = "dependency_unavailable"
"""The app needs something that the sandbox withholds, such as the network, a database server or a secret."""
APP_LIMIT_EXCEEDED = "app_limit_exceeded"
"""An install, build or server exceeded one of the operator's resource limits."""
SERVICE_UNREACHABLE = "service_unreachable"
"""The client received no HTTP response."""


class RefutoError(Exception):
    """The base class of every error that Refuto raises deliberately. The message is written for the user.

    Args:
        error_code: Overrides the code of the class, for example to keep the code of a wrapped error.
    """

    error_code: str = "unspecified_error"

    def __init__(self, *args: object, error_code: str | None = None) -> None:
        super().__init__(*args)
        if error_code:
            self.error_code = error_code


class InputError(RefutoError):
    """The user's input is invalid. The command line exits with status 2."""

    error_code = "invalid_input"


class TaskError(InputError):
    """A task, checklist, rubric or dataset is malformed."""

    error_code = "invalid_task"


class SubmissionError(InputError):
    """A submission cannot be opened, or exceeds a documented limit."""

    error_code = "invalid_submission"


class NotFoundError(InputError):
    """No run, criterion or evidence item has the requested id."""

    error_code = "not_found"


class JudgingError(RefutoError):
    """Judging failed. This is never reported as a FAIL, a PASS or a score of zero."""

    error_code = "judging_failed"


class ModelError(JudgingError):
    """A model refused the request, was unreachable, or returned an invalid reply in every attempt."""

    error_code = "model_failed"


class RefusalError(ModelError):
    """A model refused to answer."""

    error_code = "model_refused"


class ReplyTooLongError(ModelError):
    """A reply was truncated at the highest output token limit that can be requested from the model."""

    error_code = "model_reply_too_long"


class ContextWindowError(ModelError):
    """A request does not fit the model's context window: the server rejected it, or truncated the prompt.

    Args:
        context_window: The number of tokens that the server stated or was seen to accept, if known.
    """

    error_code = "context_window_exceeded"

    def __init__(self, *args: object, error_code: str | None = None, context_window: int | None = None) -> None:
        super().__init__(*args, error_code=error_code)
        self.context_window = context_window


class ImageLimitError(ModelError):
    """A request or a criterion needs more images than the model accepts.

    Args:
        max_images: The number of images that the model may accept. 0 for a text-only model.
    """

    error_code = "image_limit_exceeded"

    def __init__(self, *args: object, error_code: str | None = None, max_images: int = 0) -> None:
        super().__init__(*args, error_code=error_code)
        self.max_images = max_images


class SpendingCapError(ModelError):
    """A model call was not made because the batch or the command has reached its spending cap."""

    error_code = "spending_cap_reached"


class BrowserError(JudgingError):
    """The browser failed, and the failure is not reproducible with the submission."""

    error_code = "browser_failed"


class SandboxError(JudgingError):
    """The sandbox or the upstream package registry failed."""

    error_code = "sandbox_failed"


class MissingToolError(JudgingError):
    """A program that the job requires is not installed. The message states how to install it."""

    error_code = "missing_tool"


class ContentUnavailableError(JudgingError):
    """Refuto cannot read or calculate content of a file that may be valid. The message states the remedy."""

    error_code = "content_unavailable"


class ArchiveError(JudgingError):
    """The archive cannot be read or written."""

    error_code = "archive_failed"


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error` reports a full disk or an exhausted disk quota."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
