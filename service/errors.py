"""The ways in which the service turns a request down."""

from refuto.errors import InputError


class UnauthenticatedError(InputError):
    """The request has no valid token or session."""

    error_code = "unauthenticated"


class ForbiddenError(InputError):
    """The caller's role does not allow it."""

    error_code = "forbidden"


class ConflictError(InputError):
    """It clashes with what has already happened."""

    error_code = "conflict"


class QueueFullError(InputError):
    """Too many runs are waiting. It can be sent again later."""

    error_code = "queue_full"
