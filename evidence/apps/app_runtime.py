"""Installs what a launch plan needs, and creates the sandboxes in which its commands run."""

import asyncio
import platform
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from refuto.evidence.app_protocol import Restriction
from refuto.evidence.apps import sandbox_restrictions
from refuto.evidence.apps.directory_cache import DirectoryCache
from refuto.evidence.apps.installers.installed_packages import InstalledPackage
from refuto.evidence.apps.installers.node_installer import (
    MANAGER_ENVIRONMENT,
    REGISTRY_PROGRAMS,
    NodeInstaller,
    NodeLayer,
    find_node_toolchains,
    get_program_path,
)
from refuto.evidence.apps.installers.pip_installer import VENV_NAME, get_pip_mount
from refuto.evidence.apps.installers.python_installer import UV_PATH, PythonInstaller
from refuto.evidence.apps.launch_plan import LaunchPlan, PlanCommand
from refuto.evidence.apps.planning.npm_manifest import NpmProject
from refuto.evidence.apps.planning.project_files import ProjectFiles, join_path, list_ancestors
from refuto.evidence.apps.planning.python_requirements import read_python_specifier
from refuto.evidence.apps.planning.required_variables import find_unset_variable
from refuto.evidence.apps.planning.stack_detection import HOST_PROGRAMS
from refuto.evidence.apps.preparation_error import AppPreparationError
from refuto.evidence.apps.withheld_services import SERVICES_BY_PORT
from refuto.evidence.apps.workspace import APP_PATH, WORKSPACE
from refuto.evidence.sandbox import BindMount, Sandbox, SandboxLimits, Toolchain, find_toolchain

_OFFLINE_ENVIRONMENT = {
    **dict.fromkeys(("npm_config_offline", "UV_OFFLINE", "UV_NO_SYNC", "PIP_NO_INDEX"), "true"),
    **{f"{name}_TELEMETRY_DISABLED": "1" for name in ("NEXT", "NUXT", "ASTRO", "TURBO", "GATSBY")},
    "DO_NOT_TRACK": "1",
    "BROWSER": "none",
    "GOTOOLCHAIN": "local",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "NG_CLI_ANALYTICS": "false",
    "PYTHONUNBUFFERED": "1",
    "STREAMLIT_BROWSER_GATHER_USAGE_STATS": "false",
    "STREAMLIT_SERVER_ADDRESS": "localhost",
    "STREAMLIT_SERVER_HEADLESS": "true",
}
_SOURCE_ERROR_PATTERN = re.compile(
    r"syntax ?error|parse error|undefined: |error\[E(?!043[23])\d+\]|error: '.' expected|\.c(?:c|pp)?:\d+:\d+: error:",
    re.IGNORECASE,
)
_JAVA_ERROR_PATTERN = re.compile(r"\.java:\d+: error:")
_JAVA_ENVIRONMENT_PATTERN = re.compile(r"package \S+ does not exist|symbol: +method|preview|not supported in")
"""The compile errors that a missing library or an older JDK can cause."""
_CODE_DEFECT_PATTERN = re.compile(
    r"(?:Syntax|Reference|Name|Import|Indentation|ModuleNotFound)Error|error TS\d|Type error:|Failed to compile"
    r"|Cannot find (?:module|package)|Module not found|(?:[Cc]ould not|[Ff]ailed to) resolve|Transform failed"
)
"""The errors that an unset variable does not cause."""
_CRASH_PATTERN = re.compile(r"Segmentation fault|SIGSEGV|Ended with status 139")


@dataclass
class AppRuntime:
    """The installed dependencies and toolchains that an app's commands run with."""

    plan: LaunchPlan
    layers: list[Path] = field(default_factory=list)
    """The shared installs, in which no script has run."""
    packages: list[InstalledPackage] = field(default_factory=list)
    project_commands: list[PlanCommand] = field(default_factory=list)
    """The install scripts of the submission's own projects."""
    binds: list[BindMount] = field(default_factory=list)
    toolchains: list[Toolchain] = field(default_factory=list)
    program_paths: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    version_restriction: Restriction | None = None
    """Set if a manifest requires another version of a runtime. The app is tried anyway."""
    unset_variable: str | None = None
    """A key or a service address that the app's code needs from its environment."""

    def add_node_layer(self, layer: NodeLayer) -> None:
        self.layers.append(layer.directory)
        self.packages += layer.packages

    def create_sandbox(self, workspace: BindMount, limits: SandboxLimits) -> Sandbox:
        """Return a sandbox with `workspace`, a mount over `layers`, and no network."""
        environment = MANAGER_ENVIRONMENT | _OFFLINE_ENVIRONMENT | self.environment | self.plan.environment
        return Sandbox(
            [workspace, *self.binds],
            WORKSPACE,
            environment,
            self.toolchains,
            self.program_paths,
            observed_ports=SERVICES_BY_PORT,
            limits=limits,
        )

    def build_script(self, command: PlanCommand) -> str:
        """Return a shell script that runs `command` in its directory, with the nearest installs first on PATH."""
        ancestors = list_ancestors(command.directory)
        python_directories = [install.directory for install in self.plan.python_installs]
        python_directories.sort(key=lambda name: ancestors.index(name) if name in ancestors else len(ancestors))
        venvs = [join_path(APP_PATH, f"{directory}/{VENV_NAME}") for directory in python_directories]
        path = [f"{venv}/bin" for venv in venvs]
        path += [join_path(APP_PATH, f"{directory}/node_modules/.bin") for directory in (*ancestors, "..")]
        lines = [f"cd {shlex.quote(join_path(APP_PATH, command.directory))} || exit"]
        lines += [f"export VIRTUAL_ENV={shlex.quote(venv)}" for venv in venvs[:1]]
        return "\n".join([*lines, f'PATH={shlex.quote(":".join(path))}:"$PATH"', command.command])

    def detect_restriction(self, log: str, *, has_failed_install_script: bool) -> Restriction | None:
        """Return the restriction that may have caused the failure in `log`, or None if the submission caused it."""
        if restriction := sandbox_restrictions.detect_log_restriction(
            log, has_failed_install_script=has_failed_install_script
        ):
            return restriction
        logged_names = set(re.findall(r"node_modules/((?:@[\w.-]+/)?[\w-][\w.-]*)", log))
        has_crashed = _CRASH_PATTERN.search(log)
        suspects = (package for package in self.packages if has_crashed or package.name in logged_names)
        version_ranges = {f"The package {package.name}": package.node_version_range for package in suspects}
        if restriction := sandbox_restrictions.detect_node_requirement(version_ranges):
            return restriction
        if self.plan.programs.keys() & HOST_PROGRAMS and not _has_source_error(log):
            return sandbox_restrictions.UNMANAGED_PACKAGES
        return self.detect_declared_restriction(log)

    def detect_declared_restriction(self, log: str) -> Restriction | None:
        """Return the unmet requirement in the submission's files that may have caused the failure in `log`."""
        if self.unset_variable and not _CODE_DEFECT_PATTERN.search(log):
            return self.version_restriction or sandbox_restrictions.describe_unset_variable(self.unset_variable)
        return self.version_restriction


async def install_runtime(
    plan: LaunchPlan, files: ProjectFiles, content_hash: str, cache: DirectoryCache, limits: SandboxLimits
) -> AppRuntime:
    """Install the programs and packages of `plan`.

    Raises:
        AppPreparationError: An install failed, or a runtime is missing.
    """
    runtime = AppRuntime(plan, unset_variable=await asyncio.to_thread(find_unset_variable, files, plan))
    for name in plan.programs.keys() & HOST_PROGRAMS:
        runtime.toolchains.append(await asyncio.to_thread(_find_host_toolchain, name))
    if plan.programs.keys() & {"node", "npm", *REGISTRY_PROGRAMS} or shutil.which("npm"):
        runtime.toolchains += await asyncio.to_thread(find_node_toolchains)
        runtime.environment["npm_config_nodedir"] = str(find_toolchain("node").program.parent.parent)
    runtime.toolchains.append(find_toolchain("python"))  # node-gyp needs it too.
    await _install_node_packages(runtime, files, NodeInstaller(cache, limits))
    await _install_python_packages(runtime, files, PythonInstaller(cache, limits, files, content_hash))
    return runtime


def _find_host_toolchain(name: str) -> Toolchain:
    """Return the toolchain of one of `HOST_PROGRAMS`. If it is not on PATH, raise `AppPreparationError`."""
    if not (executable := shutil.which(name)):
        raise AppPreparationError("", sandbox_restrictions.describe_missing_program(name))
    program = Path(executable).resolve()
    if (rustup := Path(executable).with_name("rustup")).exists() and rustup.samefile(program):
        result = subprocess.run([rustup, "which", name], capture_output=True, text=True, cwd="/", check=False)
        program = Path(result.stdout.strip() or program)
    if (program.parent.parent / "pkg" / "tool").is_dir():  # Go's root also contains its standard library's source.
        return Toolchain(program, (program.parent.parent,))
    return find_toolchain(str(program))


async def _install_node_packages(runtime: AppRuntime, files: ProjectFiles, installer: NodeInstaller) -> None:
    plan = runtime.plan
    programs = {
        name: await installer.install_program(name, version)
        for name, version in plan.programs.items()
        if name in REGISTRY_PROGRAMS
    }
    runtime.binds += programs.values()
    runtime.program_paths += map(get_program_path, programs.values())
    if plan.programs.get("yarn", "1")[0] not in "01":  # Yarn 1 would misread this variable.
        runtime.environment["YARN_NODE_LINKER"] = "node-modules"
    for install in plan.node_installs:
        project = NpmProject.load(files, install.directory)
        has_manifest = files.has_file(install.directory, "package.json")
        members = [project, *(NpmProject.load(files, directory) for directory in project.list_workspaces())]
        if any(member.manifest.all_dependencies for member in members) or members[1:] or install.manager == "yarn":
            runtime.add_node_layer(
                await installer.install_project(project, install.manager, programs.get(install.manager))
            )
        try:
            if install.extra_packages:
                runtime.add_node_layer(await installer.install_packages(install.extra_packages))
        except AppPreparationError:
            if not has_manifest:  # Otherwise a declared package of another name may provide the program.
                raise
        for member in members:
            events = [name for name in ("install", "postinstall") if name in member.manifest.scripts][:1]
            runtime.project_commands += [
                # `prepare` often sets up git hooks, and a submission has no repository.
                PlanCommand(
                    directory=member.directory, command=f"{install.manager} run {name}", is_optional=name == "prepare"
                )
                for name in (*events, *member.manifest.scripts.keys() & {"prepare"})
            ]
        version_ranges = {member.resolve_path("package.json"): member.manifest.node_version_range for member in members}
        pinned_version = files.read_pinned_version(install.directory, ".nvmrc", ".node-version").partition(".")[0]
        version_ranges["The app"] = pinned_version
        restriction = sandbox_restrictions.detect_node_requirement(version_ranges)
        runtime.version_restriction = runtime.version_restriction or restriction


async def _install_python_packages(runtime: AppRuntime, files: ProjectFiles, installer: PythonInstaller) -> None:
    installs = runtime.plan.python_installs
    if installs:
        runtime.binds.append(get_pip_mount())
    if installs and "uv" in runtime.plan.programs:
        runtime.binds.append(await installer.install_uv(installs[0].directory))
        runtime.program_paths.append(UV_PATH)
    for install in installs:
        restriction = _detect_python_requirement(files, install.directory)
        runtime.version_restriction = runtime.version_restriction or restriction
        try:
            runtime.layers.append(await installer.install_project(install))
        except AppPreparationError as error:
            error.restriction = restriction or error.restriction
            raise
        runtime.project_commands += installer.list_editable_installs(install)


def _detect_python_requirement(files: ProjectFiles, directory: str) -> Restriction | None:
    """Return the restriction if the project in `directory` declares that it does not run with this interpreter."""
    specifier = read_python_specifier(files, directory)
    with suppress(InvalidSpecifier):
        if platform.python_version() not in SpecifierSet(specifier):
            return sandbox_restrictions.describe_python_requirement(specifier)
    return None


def _has_source_error(log: str) -> bool:
    """Return whether `log` has a compile error that no missing package explains."""
    is_java_defect = _JAVA_ERROR_PATTERN.search(log) and not _JAVA_ENVIRONMENT_PATTERN.search(log)
    return bool(is_java_defect or _SOURCE_ERROR_PATTERN.search(log))
