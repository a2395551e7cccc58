"""Error codes are stored and served, so they must not change."""

import pickle

import refuto.errors
import refuto.service.errors
from refuto.errors import JudgingError, RefutoError
from refuto.schema.error_info import describe_error

EXPECTED_CLASS_CODES = {
    "RefutoError": "unspecified_error",
    "InputError": "invalid_input",
    "TaskError": "invalid_task",
    "SubmissionError": "invalid_submission",
    "NotFoundError": "not_found",
    "JudgingError": "judging_failed",
    "ModelError": "model_failed",
    "RefusalError": "model_refused",
    "ReplyTooLongError": "model_reply_too_long",
    "ContextWindowError": "context_window_exceeded",
    "ImageLimitError": "image_limit_exceeded",
    "SpendingCapError": "spending_cap_reached",
    "BrowserError": "browser_failed",
    "SandboxError": "sandbox_failed",
    "MissingToolError": "missing_tool",
    "ContentUnavailableError": "content_unavailable",
    "ArchiveError": "archive_failed",
    "UnauthenticatedError": "unauthenticated",
    "ForbiddenError": "forbidden",
    "ConflictError": "conflict",
    "QueueFullError": "queue_full",
}


def test_every_error_class_has_its_pinned_code():
    members = [*vars(refuto.errors).values(), *vars(refuto.service.errors).values()]
    error_classes = [member for member in members if isinstance(member, type) and issubclass(member, RefutoError)]
    assert {error_class.__name__: error_class.error_code for error_class in error_classes} == EXPECTED_CLASS_CODES


def test_overridden_code_survives_pickling_between_processes():
    error = pickle.loads(pickle.dumps(JudgingError("Wrapped.", error_code="spending_cap_reached")))
    assert (str(error), error.error_code) == ("Wrapped.", "spending_cap_reached")
    assert JudgingError("Plain.").error_code == "judging_failed"


def test_unexpected_exception_is_described_as_internal_error():
    error = describe_error(KeyError("name"))
    assert error.code == "internal_error" and "KeyError('name')" in error.message
