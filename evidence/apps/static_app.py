"""Serves a directory in-process, with the routing rules of a static hosting service."""

import mimetypes
import posixpath
import re
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from refuto.evidence.app_protocol import AppInstance, AppRequest, AppResponse
from refuto.evidence.apps.base_path import redirect_to_base_path
from refuto.evidence.file_tree import MEGABYTE, list_files

MAX_CACHE_BYTES = 32 * MEGABYTE
_SERVER_SCRIPT_EXTENSIONS = (".php", ".asp", ".aspx", ".jsp", ".cgi")
_NOT_FOUND = AppResponse(404, [("Content-Type", "text/plain")], b"Not found")
_WEB_MEDIA_TYPES = {
    **dict.fromkeys((".js", ".mjs", ".cjs"), "text/javascript"),
    **{f".{name}": f"font/{name}" for name in ("woff", "woff2", "ttf", "otf")},
    **{f".{name}": f"audio/{name}" for name in ("ogg", "flac", "wav")},
    **dict.fromkeys((".jsx", ".ts", ".tsx", ".md"), "text/plain"),
    ".m4a": "audio/mp4",
    ".map": "application/json",
    ".webp": "image/webp",
    ".xhtml": "application/xhtml+xml",
}


def find_entry_page(names: Collection[str]) -> str | None:
    """Return the shallowest of the index pages and the only top-level HTML file, or None if there is neither."""
    pages = [name for name in names if name.lower().endswith((".html", ".htm"))]
    indexes = [page for page in pages if PurePosixPath(page).stem.lower() == "index"]
    root_pages = [page for page in pages if "/" not in page]
    return min(
        indexes + (root_pages if len(root_pages) == 1 else []),
        key=lambda page: (page.count("/"), page not in indexes, page),
        default=None,
    )


class StaticApp:
    """A `WebApp` that serves the directory of `page`. It is stateless, so it is also its own `AppInstance`."""

    def __init__(self, key: str, page: Path, node_modules_directory: Path | None = None) -> None:
        self.key = key
        self.static_root = page.parent
        self._entry_page = page.name
        self._files = list_files(page.parent)
        if node_modules_directory and b"node_modules/" in page.read_bytes():
            self._files |= {f"node_modules/{name}": path for name, path in list_files(node_modules_directory).items()}
        self._base_path = self._detect_base_path()
        self._response_cache: dict[str, AppResponse] = {}
        self._free_cache_bytes = MAX_CACHE_BYTES

    def open(self) -> AbstractAsyncContextManager[AppInstance]:
        return nullcontext(self)

    async def fetch(self, request: AppRequest) -> AppResponse:
        if request.method not in ("GET", "HEAD"):
            return AppResponse(405, [("Allow", "GET, HEAD")])
        if redirect := redirect_to_base_path(request, self._base_path):
            return redirect
        path, separator, query = request.target.partition("?")
        name = f"{posixpath.normpath(unquote(path)).strip('/')}/".removeprefix(self._base_path).strip("/")
        if f"{name}/index.html" in self._files and not path.endswith("/"):
            return AppResponse(302, [("Location", f"/{quote(self._base_path + name)}/{separator}{query}")])
        headers = {header.lower(): value for header, value in request.headers}
        file_name = next((file for file in (name, f"{name}/index.html", f"{name}.html") if file in self._files), None)
        if file_name is None and name and _is_asset(name, headers):
            return _NOT_FOUND
        response = _apply_range(self._load_response(file_name or self._entry_page), headers.get("range", ""))
        return AppResponse(response.status, response.headers) if request.method == "HEAD" else response

    def _load_response(self, name: str) -> AppResponse:
        if name in self._response_cache:
            return self._response_cache[name]
        body = self._files[name].read_bytes()
        response = AppResponse(200, [("Content-Type", _get_content_type(name, body)), ("Accept-Ranges", "bytes")], body)
        if len(body) <= self._free_cache_bytes:
            self._free_cache_bytes -= len(body)
            self._response_cache[name] = response
        return response

    def _detect_base_path(self) -> str:
        """Return the URL prefix of the entry page's scripts, such as `shop/`, or "" for the root."""
        page = self._files[self._entry_page].read_text("utf-8", "replace")
        scripts = re.findall(r"""\bsrc=["']/([\w./@~-]+\.js)["']""", page)
        if not scripts or any(script in self._files for script in scripts):
            return ""
        parts = scripts[0].split("/")
        # Bundlers write scripts to a subdirectory. A match on the file name alone is a wrong path, not a base path.
        prefix_lengths = (
            length for length in range(1, min(len(parts) - 1, 4)) if "/".join(parts[length:]) in self._files
        )
        return "".join(f"{part}/" for part in parts[: next(prefix_lengths, 0)])


def _is_asset(name: str, headers: dict[str, str]) -> bool:
    """Return whether the missing path `name` is an asset, which gets a 404, rather than a client-side route."""
    if posixpath.splitext(name)[1].lower() in _SERVER_SCRIPT_EXTENSIONS:
        return True
    if destination := headers.get("sec-fetch-dest"):
        is_navigation = destination in ("document", "iframe", "frame")
        return not is_navigation or guess_media_type(name) is not None
    return guess_media_type(name) is not None


@cache
def _get_media_types() -> dict[str, str]:
    """Return Python's built-in media types and `_WEB_MEDIA_TYPES`. The host's table varies, so it is not used."""
    return {**mimetypes.MimeTypes().types_map[True], **_WEB_MEDIA_TYPES}


def guess_media_type(name: str) -> str | None:
    return _get_media_types().get(posixpath.splitext(name)[1].lower())


def _get_content_type(name: str, body: bytes) -> str:
    media_type = guess_media_type(name) or "application/octet-stream"
    # A charset in the header would override the one that a page in another encoding declares.
    is_utf8 = media_type.startswith("text/") and body.decode(errors="ignore").encode() == body
    return f"{media_type}; charset=utf-8" if is_utf8 else media_type


def _apply_range(response: AppResponse, range_header: str) -> AppResponse:
    """Return the part of `response` that `range_header` requests. Seeking in audio and video requires ranges."""
    match = re.fullmatch(r"bytes=(\d{1,15})-(\d{0,15})", range_header)
    if not match or not isinstance(body := response.body, bytes):
        return response
    first, last = int(match[1]), min(int(match[2] or len(body)), len(body) - 1)
    if first > last:
        return AppResponse(416, [("Content-Range", f"bytes */{len(body)}")])
    return AppResponse(
        206, [*response.headers, ("Content-Range", f"bytes {first}-{last}/{len(body)}")], body[first : last + 1]
    )
