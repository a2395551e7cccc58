"""Runs an app's install scripts and builds in the sandbox, in a layer that no other submission receives."""

import asyncio
import json
import os
import posixpath
import re
import shlex
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote_plus

from refuto.evidence.app_protocol import Restriction
from refuto.evidence.apps import sandbox_restrictions
from refuto.evidence.apps.app_runtime import AppRuntime, install_runtime
from refuto.evidence.apps.directory_cache import DirectoryCache
from refuto.evidence.apps.launch_plan import LaunchPlan, PlanCommand
from refuto.evidence.apps.planning.npm_manifest import LOCK_FILES
from refuto.evidence.apps.planning.project_files import ProjectFiles, get_directory, join_path
from refuto.evidence.apps.preparation_error import AppPreparationError, format_command_log
from refuto.evidence.apps.settings import AppSettings
from refuto.evidence.apps.static_app import find_entry_page
from refuto.evidence.apps.withheld_services import detect_withheld_service
from refuto.evidence.apps.workspace import APP_NAME, HOME_NAME, WORKSPACE
from refuto.evidence.file_tree import list_files, walk_directory
from refuto.evidence.sandbox import Sandbox, SandboxResult, create_layered_mount, run_in_sandbox
from refuto.schema.base_models import FrozenModel
from refuto.utilities.ignored_names import BUILD_OUTPUT_DIRECTORIES

_MAX_PATH_LENGTH = 600
_GOOGLE_FONT_URL_PATTERN = re.compile(r"(https://fonts\.googleapis\.com/css2\?family=([\w+]+)\S*display=\w+)")
_LOCAL_FONT_CSS = "@font-face {\n  font-family: '%s';\n  src: local('Arial');\n}"
_NATIVE_BUILD_ENVIRONMENT = {"CFLAGS": "-O0", "CXXFLAGS": "-O0", "JOBS": "max"}
"""Each submission compiles its own addons, and optimization would multiply the time."""


class BuildResult(FrozenModel):
    """The cached outcome of a successful build."""

    log: str = ""
    entry_page: str | None = None
    """The page for serving the app statically, relative to the app."""
    has_failed_install_script: bool = False
    withheld_service: Restriction | None = None
    """Set if a setup command was refused a service. Its output may lack what it meant to fetch or generate."""


@dataclass(frozen=True)
class AppBuild:
    """A built app in the cache."""

    layer: Path
    """The submission's files, and everything that its install scripts and builds wrote."""
    runtime: AppRuntime
    result: BuildResult

    @property
    def entry_page(self) -> Path | None:
        return self.layer / APP_NAME / self.result.entry_page if self.result.entry_page else None

    @property
    def node_modules_directory(self) -> Path | None:
        """The top-level `node_modules` directory, from which a page without a bundler may load scripts."""
        directories = (layer / APP_NAME / "node_modules" for layer in self.runtime.layers)
        return next((directory for directory in directories if directory.is_dir() and not directory.is_symlink()), None)

    def detect_restriction(self, log: str) -> Restriction | None:
        """Return the restriction that may have caused the failure in `log`, or None if the submission caused it."""
        has_failed_script = self.result.has_failed_install_script
        restriction = self.runtime.detect_restriction(log, has_failed_install_script=has_failed_script)
        return restriction or self.result.withheld_service


class AppBuilder:
    """Builds apps. `semaphore` limits concurrent builds, so that CPU contention does not cause build timeouts."""

    def __init__(self, cache: DirectoryCache, settings: AppSettings, semaphore: asyncio.Semaphore) -> None:
        self._cache, self._semaphore = cache, semaphore
        self._limits = settings.create_limits(settings.build_seconds)

    async def build_app(self, plan: LaunchPlan, files: ProjectFiles, content_hash: str) -> AppBuild:
        """Return the cached build for `content_hash`, the hash of `files`, building the app on a cache miss.

        Raises:
            AppPreparationError: The install or build failed. Failures are not cached.
        """
        async with self._semaphore:
            runtime = await install_runtime(plan, files, content_hash, self._cache, self._limits)
            sources = [*runtime.layers, *(bind.source for bind in runtime.binds)]
            key = json.dumps([content_hash, [*map(str, sources)], plan.model_dump_json()])
            entry = await self._cache.get_or_create("builds", key, partial(self._populate_entry, files, runtime))
        return AppBuild(entry / "layer", runtime, BuildResult.model_validate_json((entry / "result.json").read_bytes()))

    async def _populate_entry(self, files: ProjectFiles, runtime: AppRuntime, entry: Path) -> None:
        layer = entry / "layer"
        source_names = await asyncio.to_thread(_copy_sources, files, runtime, layer)
        async with self._cache.create_temp_directory() as state_directory:
            workspace = await create_layered_mount(runtime.layers, layer, state_directory, WORKSPACE)
            result = await _run_commands(runtime, runtime.create_sandbox(workspace, self._limits))
        await asyncio.to_thread(_sanitize_tree, layer)
        page = await asyncio.to_thread(_find_built_page, runtime.plan, layer, source_names)
        (entry / "result.json").write_text(result.model_copy(update={"entry_page": page}).model_dump_json())
        await asyncio.to_thread(self._cache.prune)


async def _run_commands(runtime: AppRuntime, sandbox: Sandbox) -> BuildResult:
    """Run the install scripts and the plan's setup commands.

    A package's failed script is tolerated: most are downloads for a tool that the app does not need in order to run.
    """
    log, has_failed_install_script = "", False
    native_sandbox = replace(sandbox, env={**sandbox.env, **_NATIVE_BUILD_ENVIRONMENT}, observed_ports=())
    for title, command in _list_install_scripts(runtime):
        result = await run_in_sandbox(native_sandbox, ["bash", "-c", runtime.build_script(command)], merge_stderr=True)
        if not result.ok:
            log, has_failed_install_script = log + format_command_log(title, result, sandbox), True
        if result.exceeded_limit:
            raise AppPreparationError(log, sandbox_restrictions.describe_exceeded_limit(result.exceeded_limit))
    withheld_service = None
    for command in (*runtime.project_commands, *runtime.plan.setup_commands):
        result = await _run_setup_command(sandbox, runtime.build_script(command))
        log += (command_log := format_command_log(str(command), result, sandbox))
        if result.exceeded_limit:
            raise AppPreparationError(log, sandbox_restrictions.describe_exceeded_limit(result.exceeded_limit))
        withheld_service = withheld_service or detect_withheld_service(result.refusals)
        if not result.ok and not command.is_optional:
            restriction = runtime.detect_restriction(command_log, has_failed_install_script=has_failed_install_script)
            # The failure of a lookup explains this command's own error, even for a host that is usually incidental.
            has_failed_lookup = result.refusals.hosts and sandbox_restrictions.has_network_error(command_log)
            lookup_restriction = sandbox_restrictions.NETWORK if has_failed_lookup else None
            raise AppPreparationError(log, restriction or withheld_service or lookup_restriction)
    return BuildResult(log=log, has_failed_install_script=has_failed_install_script, withheld_service=withheld_service)


def _list_install_scripts(runtime: AppRuntime) -> Iterator[tuple[str, PlanCommand]]:
    """Yield a title and a command for each package that has install scripts. npm runs them, whichever installed it."""
    for package in runtime.packages:
        path = shlex.quote(f"{WORKSPACE}/{package.directory}")
        steps = [f"(cd {path} && npm exec -c 'node-gyp rebuild')"] * package.has_implicit_build
        steps += [f"npm --prefix {path} run {event} --ignore-scripts" for event in package.install_events]
        if steps:
            project_directory = posixpath.relpath(package.directory.partition("node_modules/")[0] or APP_NAME, APP_NAME)
            command = PlanCommand(directory=project_directory, command=" && ".join(steps))
            yield f"install scripts of {package.name}", command


async def _run_setup_command(sandbox: Sandbox, script: str) -> SandboxResult:
    """Run a setup command. If it fails and its output has Google Fonts URLs, retry with a local font.

    Next.js downloads these fonts during a build. The sandbox has no network, which must not fail the submission.
    """
    result = await run_in_sandbox(sandbox, ["bash", "-c", script], merge_stderr=True)
    if result.ok or not (fonts := _GOOGLE_FONT_URL_PATTERN.findall(result.stdout)):
        return result
    script = f"cat > /tmp/fonts.json && export NEXT_FONT_GOOGLE_MOCKED_RESPONSES=/tmp/fonts.json\n{script}"
    styles = json.dumps({url: _LOCAL_FONT_CSS % unquote_plus(family) for url, family in fonts})
    return await run_in_sandbox(sandbox, ["bash", "-c", script], stdin=styles.encode(), merge_stderr=True)


def _list_output_directories(plan: LaunchPlan) -> list[str]:
    """Return the conventional output directories of the plan's builds, those of the last build first."""
    builds = [command for command in reversed(plan.setup_commands) if re.search(r"\bbuild\b", command.command)]
    return [join_path(command.directory, output) for command in builds for output in BUILD_OUTPUT_DIRECTORIES]


def _copy_sources(files: ProjectFiles, runtime: AppRuntime, layer: Path) -> set[str]:
    """Copy the app into `layer`, and return the relative paths of the copied files.

    Submitted build output is excluded, so that it cannot be mistaken for the output of this build. So are virtual
    environments, and the lock files that an install has updated.
    """
    stale_directories = [name for name in _list_output_directories(runtime.plan) if f"{name}/index.html" in files.paths]
    stale_directories += [get_directory(name) for name in files.paths if name.endswith("/pyvenv.cfg")]
    stale_prefixes = tuple(f"{directory}/" for directory in stale_directories)
    source_names = {name for name in files.paths if not name.startswith(stale_prefixes)}
    for name in (APP_NAME, HOME_NAME):
        (layer / name).mkdir(parents=True)
    for name in source_names:
        is_lock_file = posixpath.basename(name) in LOCK_FILES
        if not (is_lock_file and any(os.path.lexists(lower / APP_NAME / name) for lower in runtime.layers)):
            (destination := layer / APP_NAME / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(files.paths[name], destination)
            destination.chmod(0o755)  # Archives created on Windows have no executable bits.
    return source_names


def _sanitize_tree(layer: Path) -> None:
    """Delete pipes and sockets and reset file modes, so that the host can read and copy `layer`.

    Raises:
        AppPreparationError: A path exceeds `_MAX_PATH_LENGTH`.
    """
    layer.chmod(0o755)
    for name, entry in walk_directory(layer):
        if len(name) > _MAX_PATH_LENGTH:
            raise AppPreparationError(f"The build made a path of more than {_MAX_PATH_LENGTH} characters.")
        mode = entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            Path(entry.path).chmod(0o755)
        elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            Path(entry.path).unlink()


def _find_built_page(plan: LaunchPlan, layer: Path, source_names: set[str]) -> str | None:
    """Return the plan's page, else the entry page in an output directory, among generated files, or among all files."""
    # The listing starts at the layer, because a build can replace the app's directory with a symbolic link.
    names = {name.partition("/")[2] for name in list_files(layer) if name.startswith(f"{APP_NAME}/")}
    if plan.servers:
        return plan.static_page if plan.static_page in names else None
    default_pages = (f"{directory}/index.html" for directory in _list_output_directories(plan))
    return (
        next((page for page in default_pages if page in names), None)
        or find_entry_page(names - source_names)
        or find_entry_page(names)
    )
