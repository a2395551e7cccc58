"""Translates between the origin at which the browser shows an app, and the origin at which its author opens it.

The browser's origin has no port. The app's servers expect the port of its entry page, as in a CORS allow list, and its
page may call that port by an absolute URL, which on the author's machine is not a cross-origin request.
"""

import re
from dataclasses import dataclass

from refuto.evidence.app_protocol import AppRequest, AppResponse, Headers

_PAGE_ORIGIN = "http://localhost"
_ALLOW_ORIGIN = "access-control-allow-origin"


@dataclass(frozen=True)
class OriginTranslator:
    """Rewrites the headers of the requests to an app whose entry page is on `entry_port`."""

    entry_port: int

    def translate_request_headers(self, headers: Headers) -> Headers:
        """Return the `headers` of a request to an explicit port, with the author's origin in place of the browser's."""
        pattern, origin = f"^{_PAGE_ORIGIN}(?=/|$)", f"{_PAGE_ORIGIN}:{self.entry_port}"
        return [
            (name, re.sub(pattern, origin, value) if name.lower() in ("origin", "referer") else value)
            for name, value in headers
        ]

    def answer_preflight(self, request: AppRequest) -> AppResponse | None:
        """Return the response to `request` if it is a preflight that the author's browser would not send."""
        headers = {name.lower(): value for name, value in request.headers}
        method = headers.get("access-control-request-method")
        if request.method != "OPTIONS" or not method or not self._is_same_origin(request):
            return None
        allowed_headers = headers.get("access-control-request-headers", "")
        response_headers = [("Access-Control-Allow-Methods", method), ("Access-Control-Allow-Headers", allowed_headers)]
        return AppResponse(204, self.translate_response_headers(request, response_headers))

    def translate_response_headers(self, request: AppRequest, headers: Headers) -> Headers:
        """Return the `headers` of the response to `request`, with the browser's origin in place of the author's."""
        pattern = rf"^http://(?:localhost|127\.0\.0\.1):{self.entry_port}(?=[/?#]|$)"
        translated = [
            (name, re.sub(pattern, _PAGE_ORIGIN, value) if name.lower() in ("location", _ALLOW_ORIGIN) else value)
            for name, value in headers
        ]
        if not self._is_same_origin(request):
            return translated
        cors_headers = {_ALLOW_ORIGIN: _PAGE_ORIGIN, "access-control-allow-credentials": "true"}
        return [*(header for header in translated if header[0].lower() not in cors_headers), *cors_headers.items()]

    def _is_same_origin(self, request: AppRequest) -> bool:
        origin = next((value for name, value in request.headers if name.lower() == "origin"), None)
        return request.port == self.entry_port and origin == _PAGE_ORIGIN
