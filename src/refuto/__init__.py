"""Refuto judges what AI agents deliver, then tries to refute the credit it gave."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from refuto.api import Judging
    from refuto.client import Client, ServiceError
    from refuto.errors import RefutoError
    from refuto.submission_upload import Submission

__all__ = ["Client", "Judging", "RefutoError", "ServiceError", "Submission"]

_EXPORT_MODULES = {
    "Client": "client",
    "Judging": "api",
    "RefutoError": "errors",
    "ServiceError": "client",
    "Submission": "submission_upload",
}


def __getattr__(name: str) -> object:
    # Names load on first use, so that the command line does not pay for an HTTP client.
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)
