"""Downloads Node.js packages with npm, pnpm, Yarn or Bun, into layers that submissions share read-only."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from refuto.errors import MissingToolError
from refuto.evidence.apps import sandbox_restrictions
from refuto.evidence.apps.directory_cache import DirectoryCache
from refuto.evidence.apps.installers.installed_packages import (
    PACKAGE_LIST_ADAPTER,
    InstalledPackage,
    scan_installed_packages,
)
from refuto.evidence.apps.installers.node_install_inputs import (
    collect_install_inputs,
    read_lock_file,
    redirect_lock_file,
)
from refuto.evidence.apps.launch_plan import NodeManager
from refuto.evidence.apps.planning.npm_manifest import NpmProject
from refuto.evidence.apps.preparation_error import AppPreparationError, format_command_log
from refuto.evidence.apps.workspace import APP_NAME, HOME_NAME, HOME_PATH, PROGRAMS_PATH, WORKSPACE
from refuto.evidence.file_tree import write_files
from refuto.evidence.sandbox import BindMount, Sandbox, SandboxLimits, Toolchain, find_toolchain
from refuto.schema.base_models import compute_sha256

REGISTRY_PROGRAMS = ("pnpm", "yarn", "bun", "deno")
"""The programs whose makers publish them in the npm registry."""
MANAGER_ENVIRONMENT = {
    **{f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier", "progress")},
    "npm_config_logs_max": "0",
    "npm_config_loglevel": "error",
    "npm_config_manage_package_manager_versions": "false",
    "npm_config_package_manager_strict": "false",
    "pnpm_config_verify_deps_before_run": "false",
    "YARN_IGNORE_PATH": "1",
    "HOME": HOME_PATH,
    "NO_COLOR": "1",
}
_NO_CODE_ENVIRONMENT = {"GIT_ALLOW_PROTOCOL": "none", "YARN_ENABLE_SCRIPTS": "false"}
"""Disables git dependencies and Yarn's `exec:` dependencies, whose code runs even if install scripts are skipped."""
# `--force` accepts conflicting peer dependencies, as other package managers do.
_NPM_INSTALL = "npm install --git=false --fetch-retries=0 --force"
_INSTALL_COMMANDS = {
    "npm": f"{_NPM_INSTALL} --ignore-scripts",
    "pnpm": "pnpm install --ignore-scripts --ignore-pnpmfile --no-frozen-lockfile --reporter=append-only",
    "yarn": "yarn install --ignore-scripts --ignore-engines --non-interactive --no-progress",
    "yarn-modern": "yarn install --mode=skip-build --no-immutable",
    "bun": "bun install --ignore-scripts --no-progress",
}
_EXTERNAL_SPEC_PATTERN = re.compile(
    rb'": "(?:git[+:@]|github:|gitlab:|bitbucket:|jsr:|https?://|\w[\w.-]*/[\w.-]+["#])'
)
_EXTERNAL_FETCH_PATTERN = re.compile(r"ENOGIT|ls-remote|EALLOW(?:GIT|REMOTE)|ECONNREFUSED|ConnectionRefused")


@dataclass(frozen=True)
class NodeLayer:
    """A cached install."""

    directory: Path
    packages: list[InstalledPackage]


@dataclass(frozen=True)
class _InstallJob:
    command: str
    directory: str
    """The working directory, relative to the layer."""
    inputs: Mapping[str, bytes]
    """The files to write, by path relative to the layer."""
    lock_files: Mapping[str, bytes]
    program: BindMount | None = None


def find_node_toolchains() -> list[Toolchain]:
    """Return the toolchains of Node.js and npm, preferring the npm in the same directory as Node.js."""
    node = find_toolchain("node")
    sibling_npm = node.program.with_name("npm")
    return [node, find_toolchain(str(sibling_npm) if sibling_npm.exists() else "npm")]


def get_program_path(program: BindMount) -> str:
    """Return the directory of the executables in a mount from `NodeInstaller.install_program`."""
    return f"{program.target}/node_modules/.bin"


class NodeInstaller:
    """Installs packages from the operator's registry. A failure raises `AppPreparationError`, and is not cached."""

    def __init__(self, cache: DirectoryCache, limits: SandboxLimits) -> None:
        self._cache, self._limits = cache, limits

    async def install_project(self, project: NpmProject, manager: NodeManager, program: BindMount | None) -> NodeLayer:
        """Install the dependencies of `project` without scripts. `program` provides a `manager` other than npm."""
        inputs, lock_files = (
            {f"{APP_NAME}/{name}": data for name, data in contents.items()}
            for contents in await asyncio.to_thread(
                lambda: (collect_install_inputs(project, manager), read_lock_file(project, manager))
            )
        )
        is_modern_yarn = manager == "yarn" and _is_modern_yarn(project.detect_manager_version(manager))
        command = _INSTALL_COMMANDS["yarn-modern" if is_modern_yarn else manager]
        return await self._install(_InstallJob(command, f"{APP_NAME}/{project.directory}", inputs, lock_files, program))

    async def install_packages(self, packages: Mapping[str, str], *, run_scripts: bool = False) -> NodeLayer:
        """Install `packages`, by name and version range, into the layer's own `node_modules`, above the app."""
        command = f"{_NPM_INSTALL} --no-package-lock --ignore-scripts={str(not run_scripts).lower()} && rm package.json"
        manifest = json.dumps({"dependencies": packages}, sort_keys=True).encode()
        return await self._install(_InstallJob(command, ".", {"package.json": manifest}, {}))

    async def install_program(self, name: str, version: str) -> BindMount:
        """Install one of `REGISTRY_PROGRAMS`, and return its read-only mount.

        Raises:
            MissingToolError: The registry does not have `version`.
        """
        package = "@yarnpkg/cli-dist" if name == "yarn" and _is_modern_yarn(version) else name
        try:
            # The script of such a package links the binary for this platform.
            layer = await self.install_packages({package: version or "latest"}, run_scripts=True)
        except AppPreparationError as error:
            raise MissingToolError(
                f"The app needs {package} {version}, which could not be installed from your npm registry. "
                f"Make it available there.\n{str(error)[-500:]}"
            ) from error
        return BindMount(layer.directory, f"{PROGRAMS_PATH}/{name}")

    async def _install(self, job: _InstallJob) -> NodeLayer:
        node = find_toolchain("node").program
        hashes = {name: compute_sha256(data) for name, data in {**job.inputs, **job.lock_files}.items()}
        key = [str(node), node.stat().st_size, job.command, hashes, job.program and str(job.program.source)]
        entry = await self._cache.get_or_create("npm", json.dumps(key, sort_keys=True), partial(self._populate, job))
        return NodeLayer(entry / "layer", PACKAGE_LIST_ADAPTER.validate_json((entry / "packages.json").read_bytes()))

    async def _populate(self, job: _InstallJob, entry: Path) -> None:
        from refuto.evidence.apps.installers.registry_proxy import RegistryProxy

        tools, layer = find_node_toolchains(), entry / "layer"
        config = await asyncio.to_thread(_read_npm_config, tools[-1].program)
        upstream_proxy = config.get("https-proxy") or config.get("proxy")
        proxy = RegistryProxy(self._cache, config.get("cafile"), upstream_proxy, _read_auth_headers(config))
        names = ["registry", *(name for name in config if name.endswith(":registry"))]
        registries = {name: proxy.allow_origin(config[name]).rstrip("/") for name in names}
        programs: Sequence[BindMount] = [job.program] if job.program else []
        sandbox = Sandbox(
            [BindMount(layer, WORKSPACE, writable=True), *programs],
            f"{WORKSPACE}/{job.directory}",
            MANAGER_ENVIRONMENT | _NO_CODE_ENVIRONMENT,
            tools,
            [get_program_path(program) for program in programs],
            limits=self._limits,
        )
        # Retry without the lock file: it may be out of date while package.json still resolves.
        for lock_files in [job.lock_files, {}] if job.lock_files else [{}]:
            await asyncio.to_thread(shutil.rmtree, layer, ignore_errors=True)
            redirected = {name: redirect_lock_file(name, data, registries) for name, data in lock_files.items()}
            write_files(layer, {**job.inputs, **redirected, **_build_user_settings(registries)})
            result = await proxy.run_installer(sandbox, ["sh", "-c", job.command])
            if result.ok:
                packages = await asyncio.to_thread(scan_installed_packages, layer)
                (entry / "packages.json").write_bytes(PACKAGE_LIST_ADAPTER.dump_json(packages))
                return
        log = format_command_log(" ".join(job.command.split()[:2]), result, sandbox)
        manifests = b"".join(data for name, data in job.inputs.items() if name.endswith("package.json"))
        has_fetch_error = sandbox_restrictions.has_network_error(log) or _EXTERNAL_FETCH_PATTERN.search(log)
        if has_fetch_error or _EXTERNAL_SPEC_PATTERN.search(manifests):
            raise AppPreparationError(log, sandbox_restrictions.NOT_IN_REGISTRY)
        raise AppPreparationError(log, sandbox_restrictions.detect_log_restriction(log))


def _is_modern_yarn(version: str) -> bool:
    return version.partition(".")[0] not in ("0", "1")


def _build_user_settings(registries: Mapping[str, str]) -> dict[str, bytes]:
    """Return the files in the home directory that direct each package manager to `registries`."""
    scopes = {name[1:].partition(":")[0]: {"npmRegistryServer": url} for name, url in registries.items() if ":" in name}
    modern_yarn_settings = {
        "npmRegistryServer": registries["registry"],
        "npmScopes": scopes,
        "unsafeHttpWhitelist": ["127.0.0.1"],
        "enableTelemetry": False,
        "nodeLinker": "node-modules",
    }
    return {
        f"{HOME_NAME}/.npmrc": "".join(f"{name}={url}/\n" for name, url in registries.items()).encode(),
        f"{HOME_NAME}/.yarnrc": f'registry "{registries["registry"]}/"\ndisable-self-update-check true\n'.encode(),
        f"{HOME_NAME}/.yarnrc.yml": json.dumps(modern_yarn_settings).encode(),
    }


def _read_npm_config(npm: Path) -> dict[str, Any]:
    result = subprocess.run([npm, "config", "list", "--json"], capture_output=True, text=True, cwd="/", check=False)
    if result.returncode:
        raise MissingToolError(f"`npm config list` exited with status {result.returncode}: {result.stderr.strip()}")
    return dict(json.loads(result.stdout))


def _read_auth_headers(config: Mapping[str, Any]) -> dict[str, str]:
    """Return Authorization headers by URL prefix from the operator's .npmrc files. `npm config` omits credentials."""
    paths = [Path(config[name]) for name in ("globalconfig", "userconfig") if config.get(name)]
    text = os.path.expandvars("\n".join(path.read_text("utf-8-sig") for path in paths if path.is_file()))
    credentials = re.findall(r"""^\s*(//\S+?)/?:_auth(Token)?\s*=\s*["']?([^"'\s]+)""", text, re.MULTILINE)
    return {f"{prefix}/": f"{'Bearer' if token else 'Basic'} {secret}" for prefix, token, secret in credentials}
