"""A fake npm and PyPI registry on loopback."""

import base64
import hashlib
import html
import io
import json
import tarfile
import zipfile
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import RawTestServer

_REAL_PACKAGES_DIRECTORY = Path(__file__).parents[2] / ".tools" / "test-packages"


def _create_tarball(root_name, files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in files.items():
            info = tarfile.TarInfo(f"{root_name}/{path}")
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    return buffer.getvalue()


@cache
def _read_manifest(tarball_path):
    with tarfile.open(tarball_path) as archive:
        member = next(member for member in archive if member.name.partition("/")[2] == "package.json")
        return json.load(archive.extractfile(member))


class FakePackageRegistry:
    """Serves the published packages, and records each request."""

    def __init__(self):
        self.url = ""
        self.requests = []
        self.failure_statuses = {}
        """Maps a path substring to the HTTP status returned for matching requests."""
        self._routes = {}

    def publish_npm(self, name, files, version="1.0.0", **fields):
        """Add an npm package, and return its lock file entry."""
        manifest = {"name": name, "version": version, **fields}
        tarball = _create_tarball("package", {"package.json": json.dumps(manifest), **files})
        return self._add_npm_tarball(manifest, tarball)

    def publish_real_packages(self):
        """Add the package managers and the Vite that scripts/download-test-packages fetched."""
        assert (_REAL_PACKAGES_DIRECTORY / "script").exists(), "Run scripts/download-test-packages."
        for path in _REAL_PACKAGES_DIRECTORY.glob("*.tgz"):
            self._add_npm_tarball(_read_manifest(path), path.read_bytes())
        for path in _REAL_PACKAGES_DIRECTORY.glob("*.whl"):
            self._add_python_file(path.name.partition("-")[0], f"/files/{path.name}", path.read_bytes())

    def _add_npm_tarball(self, manifest, tarball):
        name, version = manifest["name"], manifest["version"]
        path = f"/npm/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(tarball).digest()).decode()
        versions = json.loads(self._routes.get(f"/npm/{name}", [b'{"versions": {}}'])[0])["versions"]
        versions[version] = {**manifest, "dist": {"tarball": self.url + path, "integrity": integrity}}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        self._routes[path] = tarball, "application/octet-stream"
        self._routes[f"/npm/{name}"] = json.dumps(listing).encode(), "application/json"
        return {"version": version, "integrity": integrity}

    def publish_python(self, name, code, version="1.0", requires_python=""):
        buffer, metadata_directory = io.BytesIO(), f"{name}-{version}.dist-info"
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(f"{name}.py", code)
            archive.writestr(
                f"{metadata_directory}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            )
            archive.writestr(f"{metadata_directory}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            archive.writestr(f"{metadata_directory}/RECORD", "")
        self._add_python_file(name, f"/files/{name}-{version}-py3-none-any.whl", buffer.getvalue(), requires_python)

    def publish_python_source(self, name, files):
        """Add a Python package that has only a source distribution."""
        self._add_python_file(name, f"/files/{name}-1.0.tar.gz", _create_tarball(f"{name}-1.0", files))

    def _add_python_file(self, name, path, data, requires_python=""):
        self._routes[path] = data, "application/octet-stream"
        link = f'<a href="{self.url}{path}" data-requires-python="{html.escape(requires_python)}">{name}</a>'
        self._routes[f"/simple/{name}/"] = self._routes.get(f"/simple/{name}/", [b""])[0] + link.encode(), "text/html"

    async def handle_request(self, request):
        self.requests.append(request)
        status = next(
            (status for path_fragment, status in self.failure_statuses.items() if path_fragment in request.path), None
        )
        if status or request.path not in self._routes:
            return web.Response(status=status or 404)
        body, content_type = self._routes[request.path]
        return web.Response(body=body, content_type=content_type)


@asynccontextmanager
async def serve_registry(monkeypatch=None):
    """Yield a running registry. With `monkeypatch`, also configure it for npm and pip in the environment."""
    registry = FakePackageRegistry()
    async with RawTestServer(registry.handle_request) as server:
        registry.url = f"http://127.0.0.1:{server.port}"
        if monkeypatch:
            monkeypatch.delenv("NPM_CONFIG_REGISTRY", raising=False)
            monkeypatch.setenv("npm_config_registry", f"{registry.url}/npm/")
            monkeypatch.setenv("PIP_INDEX_URL", f"{registry.url}/simple")
            monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
        yield registry
