"""Extracts the files that determine a Node.js install, without scripts, hooks, plugins or registry settings."""

import json
import re
from collections.abc import Mapping
from typing import Any

from refuto.evidence.apps.launch_plan import NodeManager
from refuto.evidence.apps.planning.npm_manifest import LOCK_FILES, NpmProject
from refuto.evidence.apps.planning.project_files import get_directory

_PNPM_SETTINGS = (
    *("packages", "catalog", "catalogs", "overrides", "patchedDependencies", "packageExtensions", "nodeLinker"),
    *("shamefullyHoist", "publicHoistPattern", "autoInstallPeers", "linkWorkspacePackages", "peerDependencyRules"),
)
_NPMRC_SETTING_PATTERN = re.compile(
    r"^(?:legacy-peer-deps|shamefully-hoist|node-linker|auto-install-peers|link-workspace-packages"
    r"|(?:public-)?hoist-pattern\[\]) *= *[\w@*/.-]+$",
    re.MULTILINE,
)
_TARBALL_URL_PATTERN = re.compile(rb"https?://[^\s\"']{1,200}?/((?:(@[\w.-]+)/)?[\w.-]+/-/(?:@[\w.-]+/)?[\w.+-]+\.tgz)")


def collect_install_inputs(project: NpmProject, manager: NodeManager) -> dict[str, bytes]:
    """Return the contents of the manifests, settings, patches and local tarballs that an install needs, by path."""
    files, inputs = project.files, {}
    # npm does not need the project's own identity, so that equal dependencies share an install.
    excluded_fields = ("name", "version", "bin") if manager == "npm" else ()
    inputs[project.resolve_path("package.json")] = _serialize_manifest(project, *excluded_fields)
    inputs[project.resolve_path(".npmrc")] = "\n".join(
        _NPMRC_SETTING_PATTERN.findall(files.read_text(project.resolve_path(".npmrc")))
    ).encode()
    if settings := _select_pnpm_settings(project.read_pnpm_workspace()):
        inputs[project.resolve_path("pnpm-workspace.yaml")] = json.dumps(settings, default=str).encode()
    declarations = b"".join(inputs.values()).decode()
    pending = [project.resolve_path(name) for name in re.findall(r"[\w@./+-]{1,200}\.patch\b", declarations)]
    pending += [f"{directory}/package.json" for directory in project.list_workspaces()]
    pending += _list_local_dependency_paths(project)
    while pending:
        if (name := pending.pop()) not in files.paths or name in inputs:
            continue
        if name.endswith("/package.json"):
            local_project = NpmProject.load(files, get_directory(name))
            inputs[name] = _serialize_manifest(local_project)
            pending += _list_local_dependency_paths(local_project)
        elif name.endswith((".patch", ".tgz", ".tar.gz", ".tar")):
            inputs[name] = files.paths[name].read_bytes()
    return inputs


def read_lock_file(project: NpmProject, manager: NodeManager) -> dict[str, bytes]:
    """Return the content of the lock file of `manager` by path, or {} if there is none."""
    names = (project.resolve_path(name) for name, owner in LOCK_FILES.items() if owner == manager)
    name = next((name for name in names if name in project.files.paths), None)
    if name is None:
        return {}
    data = project.files.paths[name].read_bytes()
    if manager != "npm":
        return {name: data}
    lock = _normalize_npm_lock(data)
    return {project.resolve_path("package-lock.json"): json.dumps(lock).encode()} if lock else {}


def redirect_lock_file(name: str, data: bytes, registries: Mapping[str, str]) -> bytes:
    """Return the lock file `data` with its tarball URLs under `registries`, which is keyed by npm setting."""

    def get_registry(scope: str) -> str:
        return registries.get(f"{scope}:registry", registries["registry"])

    if not name.endswith(".json"):
        return _TARBALL_URL_PATTERN.sub(
            lambda url: f"{get_registry((url[2] or b'').decode())}/".encode() + url[1], data
        )
    lock = json.loads(data)
    for package_path, entry in lock.get("packages", {}).items():  # A URL saves a metadata request per package.
        if "node_modules/" in package_path and "version" in entry and not entry.get("inBundle"):
            package = str(entry.get("name") or package_path.rpartition("node_modules/")[2])
            file_name = f"{package.rpartition('/')[2]}-{entry['version']}.tgz"
            entry["resolved"] = f"{get_registry(package.partition('/')[0])}/{package}/-/{file_name}"
    return json.dumps(lock).encode()


def _normalize_npm_lock(data: bytes) -> dict[str, Any] | None:
    """Return the versions and hashes of an npm lock file without its URLs, or None if it is invalid."""
    try:
        lock = json.loads(data, object_hook=_remove_resolved_url)
        if "packages" not in lock:
            return {"lockfileVersion": 1, "dependencies": lock["dependencies"]}
        packages = {package_path: entry for package_path, entry in lock["packages"].items() if package_path}
        names = {package_path.rpartition("node_modules/")[2] for package_path in packages}
        # A lock file from another platform may omit this platform's optional native packages, and npm would not
        # add them. Drop the entries that depend on omitted packages, so that npm resolves them again.
        complete_packages = {
            package_path: entry
            for package_path, entry in packages.items()
            if names.issuperset(entry.get("optionalDependencies", ()))
        }
        return {"lockfileVersion": 3, "packages": {"": {}, **complete_packages}}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _list_local_dependency_paths(project: NpmProject) -> list[str]:
    """Return the candidate tarball and manifest paths of the dependencies inside the submission."""
    specs = (spec for spec in project.manifest.all_dependencies.values() if spec.startswith(("file:", "./", "../")))
    package_paths = [project.resolve_path(spec.removeprefix("file:")) for spec in specs]
    return [*package_paths, *(f"{package_path}/package.json" for package_path in package_paths)]


def _serialize_manifest(project: NpmProject, *excluded_fields: str) -> bytes:
    excluded = {"scripts", "engines", "main", "packageManager", "pnpm", *excluded_fields}
    fields = project.manifest.model_dump(exclude=excluded, exclude_defaults=True)
    if isinstance(project.manifest.pnpm, dict):
        fields["pnpm"] = _select_pnpm_settings(project.manifest.pnpm)
    return json.dumps({**fields, "private": True}, sort_keys=True).encode()


def _select_pnpm_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in _PNPM_SETTINGS if name in settings}


def _remove_resolved_url(entry: dict[str, Any]) -> dict[str, Any]:
    if isinstance(entry.get("resolved"), str) and not entry.get("link"):
        del entry["resolved"]
    return entry
