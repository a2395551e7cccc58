"""Installs a Python project: resolves its lock file with uv, and builds the packages that have no wheel."""

import json
import posixpath
import re
import shlex
import tarfile
import tomllib
import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from refuto.errors import MissingToolError
from refuto.evidence.apps import sandbox_restrictions
from refuto.evidence.apps.directory_cache import DirectoryCache
from refuto.evidence.apps.installers.pip_installer import VENV_NAME, MissingWheelError, PipInstaller, get_pip_mount
from refuto.evidence.apps.launch_plan import PlanCommand, PythonInstall
from refuto.evidence.apps.planning.project_files import ProjectFiles, is_inside, join_path
from refuto.evidence.apps.planning.python_requirements import (
    PythonRequirements,
    read_locked_versions,
    read_requirements,
    read_toml,
)
from refuto.evidence.apps.preparation_error import AppPreparationError, format_command_log
from refuto.evidence.apps.workspace import APP_NAME, APP_PATH, PROGRAMS_PATH, WORKSPACE
from refuto.evidence.file_tree import write_files
from refuto.evidence.sandbox import BindMount, Sandbox, SandboxLimits, find_toolchain, run_in_sandbox

UV_PATH = f"{PROGRAMS_PATH}/uv/bin"
_UV_EXPORT_COMMAND = "uv export --frozen --offline --no-hashes --no-emit-local --all-packages --no-header --no-annotate"
_MAX_SOURCE_BUILDS = 8
_MAX_PYPROJECT_BYTES = 1 << 20
_DEFAULT_BUILD_REQUIREMENTS = ["setuptools<81", "wheel"]
"""Later versions of setuptools lack `pkg_resources`, which many setup.py files import."""


class PythonInstaller:
    """Installs the Python projects of one submission."""

    def __init__(self, cache: DirectoryCache, limits: SandboxLimits, files: ProjectFiles, content_hash: str) -> None:
        self._cache, self._limits, self._files, self._content_hash = cache, limits, files, content_hash
        self._pip = PipInstaller(cache, limits)

    async def install_uv(self, directory: str) -> BindMount:
        """Install the version of uv that the project in `directory` requires, and return its read-only mount."""
        version = str(
            read_toml(self._files, join_path(directory, "pyproject.toml"), "tool", "uv").get("required-version", "")
        )
        requirement = PythonRequirements()
        requirement.add_line(
            f"uv=={version}" if version[:1].isdigit() else f"uv{version}" if version[:1] in "<>=~" else "uv"
        )
        try:
            layer = await self._pip.install_requirements(requirement.specifiers or ["uv"], "uv")
        except AppPreparationError as error:
            raise MissingToolError("The app needs uv, which your Python index does not provide. Add it.") from error
        return BindMount(layer / "uv", f"{PROGRAMS_PATH}/uv")

    async def install_project(self, install: PythonInstall) -> Path:
        """Return the layer with the virtual environment of `install`. Raise `AppPreparationError` on a failure."""
        declared = read_requirements(self._files, install.directory)
        if install.manager == "uv":
            locked = await self._apply_uv_lock(install.directory, declared)
        else:
            locked = replace(declared, constraints=read_locked_versions(self._files, install.directory))
        if locked != declared:
            with suppress(AppPreparationError):  # The lock file may be out of date, or for another interpreter.
                return await self._install_requirements(install, locked)
        return await self._install_requirements(install, declared)

    async def _install_requirements(self, install: PythonInstall, requirements: PythonRequirements) -> Path:
        for line in [*install.extra_packages, *self._list_backend_requirements(install)]:
            requirements.add_line(line)
        venv = posixpath.normpath(f"{APP_NAME}/{install.directory}/{VENV_NAME}")
        wheels: list[Path] = []
        while True:
            try:
                return await self._pip.install_requirements(
                    requirements.specifiers, venv, wheels, requirements.constraints
                )
            except MissingWheelError as error:
                if error.source_archive is None or len(wheels) >= _MAX_SOURCE_BUILDS:
                    raise
                # The key includes the submission's hash, so no other submission receives what setup.py wrote.
                key = json.dumps([self._content_hash, str(error.source_archive), str(find_toolchain("python").program)])
                directory = await self._cache.get_or_create(
                    "built", key, partial(self._build_wheel, error.source_archive)
                )
                if directory in wheels:
                    raise
                wheels.append(directory)
            except AppPreparationError as error:
                if error.restriction is None and requirements.has_external_source:
                    error.restriction = sandbox_restrictions.NOT_IN_REGISTRY
                elif error.restriction is None and any(name in str(error) for name in install.extra_packages):
                    error.restriction = sandbox_restrictions.UNKNOWN_PLAN  # The package's name was a guess.
                raise

    def list_editable_installs(self, install: PythonInstall) -> list[PlanCommand]:
        """Return the commands that install the submission's own packages into the environment of `install`."""
        command = "pip install --quiet --no-deps --no-build-isolation --ignore-requires-python -e"
        return [
            PlanCommand(
                directory=install.directory,
                command=f"{command} {shlex.quote(f'{APP_PATH}/{directory}')}",
                is_optional=True,
            )
            for directory in self._list_package_directories(install)
        ]

    def _list_package_directories(self, install: PythonInstall) -> list[str]:
        return [
            directory
            for directory in self._files.list_directories_with("pyproject.toml")
            if directory == install.directory or (install.manager == "uv" and is_inside(directory, install.directory))
            if read_toml(self._files, join_path(directory, "pyproject.toml"), "build-system")
        ]

    def _list_backend_requirements(self, install: PythonInstall) -> list[str]:
        texts = [
            self._files.read_text(join_path(name, "pyproject.toml")) for name in self._list_package_directories(install)
        ]
        return [line for text in texts for line in (*_parse_build_requirements(text), "editables")]

    async def _apply_uv_lock(self, directory: str, declared: PythonRequirements) -> PythonRequirements:
        """Return the versions that uv.lock pins, and the `declared` requirements that an outdated lock file lacks."""
        uv, python = await self.install_uv(directory), find_toolchain("python")
        names = [join_path(name, "pyproject.toml") for name in self._files.list_directories_with("pyproject.toml")]
        async with self._cache.create_temp_directory() as temp_directory:
            contents = {
                name: self._files.paths[name].read_bytes() for name in [*names, join_path(directory, "uv.lock")]
            }
            write_files(temp_directory, contents)
            binds = [BindMount(temp_directory, APP_PATH), uv]
            sandbox = Sandbox(binds, f"{APP_PATH}/{directory}", tools=[python], path=[UV_PATH], limits=self._limits)
            result = await run_in_sandbox(sandbox, _UV_EXPORT_COMMAND.split())
        locked = PythonRequirements(has_external_source=declared.has_external_source)
        for line in result.stdout.splitlines() if result.ok else ():
            locked.add_line(line)
        lock_names = set(
            re.findall(r'^name = "([\w.-]+)"', contents[join_path(directory, "uv.lock")].decode(errors="replace"), re.M)
        )
        for specifier in declared.specifiers:
            if not result.ok or not PythonRequirements([specifier]).names <= lock_names:
                locked.add_line(specifier)
        return locked

    async def _build_wheel(self, source_archive: Path, wheel_directory: Path) -> None:
        """Build a wheel from `source_archive`, with no network."""
        requirements = PythonRequirements()
        for line in _parse_build_requirements(_read_archived_pyproject(source_archive)):
            requirements.add_line(line)
        try:
            layer = await self._pip.install_requirements(requirements.specifiers, "builder")
        except AppPreparationError as error:
            raise AppPreparationError(str(error), sandbox_restrictions.NO_WHEEL) from error
        archive_path = "/opt/source.zip" if zipfile.is_zipfile(source_archive) else "/opt/source.tar.gz"
        binds = [
            BindMount(layer, WORKSPACE),
            BindMount(source_archive, archive_path),
            BindMount(wheel_directory, "/opt/output", writable=True),
            get_pip_mount(),
        ]
        path, tools = [f"{WORKSPACE}/builder/bin"], [find_toolchain("python")]
        sandbox = Sandbox(binds, tools=tools, path=path, limits=self._limits)
        command = f"pip wheel --quiet --no-deps --no-index --no-build-isolation -w /opt/output {archive_path}"
        result = await run_in_sandbox(sandbox, command.split(), merge_stderr=True)
        if not result.ok:
            raise AppPreparationError(format_command_log("pip wheel", result, sandbox), sandbox_restrictions.NO_WHEEL)


def _parse_build_requirements(pyproject_text: str) -> list[str]:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return list(map(str, tomllib.loads(pyproject_text)["build-system"]["requires"]))
    return _DEFAULT_BUILD_REQUIREMENTS


def _read_archived_pyproject(source_archive: Path) -> str:
    """Return the top-level pyproject.toml of a source distribution in the tar format, or ""."""
    with suppress(tarfile.TarError, EOFError), tarfile.open(source_archive) as archive:
        for member in archive:
            if member.isfile() and member.name.partition("/")[2] == "pyproject.toml":
                file = archive.extractfile(member)
                return file.read(_MAX_PYPROJECT_BYTES).decode(errors="replace") if file else ""
    return ""
