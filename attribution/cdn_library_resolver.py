"""The real file behind a public CDN's address, taken from the package that the operator's registry has."""

import json
import re
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from refuto.evidence.apps import install_published_package
from refuto.evidence.file_tree import list_files
from refuto.settings import Settings

_NAME_PATTERN = r"(?P<name>(?:@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*)"
_VERSION_PATTERN = r"(?P<version>[\w.^~-]+)"
_NPM_MIRROR_PATTERN = re.compile(
    rf"(?:unpkg\.com|(?:cdn|fastly)\.jsdelivr\.net/npm)/{_NAME_PATTERN}(?:@{_VERSION_PATTERN})?(?:/(?P<file>.*))?"
)
"""These serve packages as they were published."""
_CURATED_CDN_PATTERNS = [
    re.compile(
        rf"(?:cdnjs\.cloudflare\.com|ajax\.googleapis\.com|cdn\.bootcdn\.net)/ajax/libs/{_NAME_PATTERN}/{_VERSION_PATTERN}/(?P<file>.+)",
        re.I,
    ),
    re.compile(rf"(?:stackpath|maxcdn)\.bootstrapcdn\.com/{_NAME_PATTERN}/{_VERSION_PATTERN}/(?P<file>.+)"),
    re.compile(r"code\.jquery\.com/(?P<file>(?P<name>jquery)-(?P<version>\d+\.\d+\.\d+)[\w.]*)"),
    re.compile(r"d3js\.org/(?P<file>(?P<name>d3)\.v(?P<version>\d+)[\w.]*)"),
]
"""These pick files out of a package, under a name close to the package's."""


async def resolve_library_file(url: str, settings: Settings) -> tuple[str, bytes] | None:
    """The file's name and bytes. None unless the package, the version and the file all exist."""
    url_parts = urlsplit(url)
    address = unquote(url_parts.netloc + url_parts.path)
    match = next(
        filter(None, (pattern.fullmatch(address) for pattern in (_NPM_MIRROR_PATTERN, *_CURATED_CDN_PATTERNS))), None
    )
    if not match or (match["version"] or "").startswith((".", "~.")):
        return None
    is_exact_path, name = match.re is _NPM_MIRROR_PATTERN, match["name"].lower()
    for candidate in dict.fromkeys(
        [name] if is_exact_path else [name, name.removesuffix(".js"), name.removeprefix("twitter-")]
    ):
        if package := await install_published_package(candidate, match["version"] or "latest", settings):
            files = list_files(package)
            requested_path = match["file"] or _get_main_file(files["package.json"].read_bytes())
            if file_name := _find_package_file(
                requested_path if is_exact_path else re.sub(r"-\d[\d.]*\d|\.v\d+", "", requested_path),
                list(files),
                is_exact_path,
            ):
                return file_name, files[file_name].read_bytes()
    return None


def _get_main_file(manifest: bytes) -> str:
    fields = json.loads(manifest)
    entry_points = (fields.get(name) for name in ("unpkg", "jsdelivr", "browser", "main"))
    return next((name for name in entry_points if isinstance(name, str)), "index.js")


def _find_package_file(requested_path: str, names: list[str], is_exact_path: bool) -> str | None:
    """CDNs minify on request, so the plain file stands for a missing `.min` one."""
    requested_path = str(PurePosixPath(requested_path))
    for variant in (requested_path, requested_path.replace(".min.", "."), f"{requested_path}.js"):
        matches = [name for name in names if name == variant or (not is_exact_path and name.endswith(f"/{variant}"))]
        if matches:
            return min(matches, key=lambda name: (name.count("/"), not name.startswith("dist/")))
    return None
