"""Downloads Python packages with pip, into virtual environments that submissions share read-only."""

import asyncio
import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from refuto.errors import MissingToolError, SandboxError
from refuto.evidence.app_protocol import Restriction
from refuto.evidence.apps import sandbox_restrictions
from refuto.evidence.apps.directory_cache import DirectoryCache
from refuto.evidence.apps.preparation_error import AppPreparationError, format_command_log
from refuto.evidence.apps.workspace import APP_NAME, PROGRAMS_PATH, WORKSPACE
from refuto.evidence.file_tree import write_files
from refuto.evidence.sandbox import BindMount, Sandbox, SandboxLimits, find_toolchain, run_in_sandbox

VENV_NAME = ".venv"
PIP_PATH = f"{PROGRAMS_PATH}/pip"
_WHEELS_PATH = "/opt/wheels-built"
_CONSTRAINTS_NAME = "constraints.txt"
_PIP_LAUNCHER = "#!{python}\nimport sys\nfrom pip._internal.cli.main import main\nsys.exit(main())\n"
_UNSATISFIED_PATTERN = re.compile(
    r"satisfies the requirement (.+?) \(from |no matching distributions available for your environment:\s+(\S+)"
)
_CONFLICT_CAUSE_PATTERN = re.compile(
    r"(?:The user requested(?: \(constraint\))?|depends on) ([\w.-]+[<>=!~][\w.*<>=!~,]+)"
)
_PIP_CONFIG_SCRIPT = (
    "import json; from pip._internal.commands import create_command;"
    "print(json.dumps(vars(create_command('install').parse_args([])[0]), default=str))"
)
"""pip has no command that prints its effective settings together with its defaults."""


class MissingWheelError(AppPreparationError):
    """The index has a version of a required package, but no wheel of it for this interpreter."""

    def __init__(self, log: str, source_archive: Path | None) -> None:
        super().__init__(log, sandbox_restrictions.NO_WHEEL)
        self.source_archive = source_archive
        """The downloaded source distribution, if there is one. Its name is that of the cache's file."""


class PipInstaller:
    """Installs wheels from the operator's index. A failure raises `AppPreparationError`, and is not cached."""

    def __init__(self, cache: DirectoryCache, limits: SandboxLimits) -> None:
        self._cache, self._limits = cache, limits

    async def install_requirements(
        self, requirements: Sequence[str], venv: str, wheels: Sequence[Path] = (), constraints: Sequence[str] = ()
    ) -> Path:
        """Return a layer with `requirements` installed in a virtual environment.

        Args:
            requirements: Requirement specifiers.
            venv: The path of the environment, relative to the layer.
            wheels: Directories with more wheels. They are part of the cache key.
            constraints: The lines of a constraints file.
        """
        python = str(find_toolchain("python").program)
        key = json.dumps([python, sys.version, requirements, venv, [*map(str, wheels)], *constraints])
        return await self._cache.get_or_create(
            "wheels", key, partial(self._populate, requirements, venv, wheels, constraints)
        )

    async def _populate(
        self, requirements: Sequence[str], venv: str, wheels: Sequence[Path], constraints: Sequence[str], layer: Path
    ) -> None:
        python, venv_path = find_toolchain("python"), f"{WORKSPACE}/{venv}"
        binds = [BindMount(layer, WORKSPACE, writable=True), get_pip_mount()]
        venv_command = [str(python.program), "-m", "venv", "--without-pip", venv_path]
        venv_result = await run_in_sandbox(Sandbox(binds, tools=[python]), venv_command, merge_stderr=True)
        if not venv_result.ok:
            raise SandboxError(f"`python -m venv` failed in the sandbox: {venv_result.stdout}")
        launcher = _PIP_LAUNCHER.format(python="/usr/bin/env python").encode()
        path_file = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages/pip.pth"
        write_files(layer / venv, {"bin/pip": launcher, "bin/pip3": launcher, path_file: PIP_PATH.encode()})
        (layer / venv / _CONSTRAINTS_NAME).write_text("\n".join(constraints))
        for name in ("pip", "pip3"):
            (layer / venv / "bin" / name).chmod(0o755)
        if venv.startswith(f"{APP_NAME}/"):  # Scripts often name the environment `venv`.
            (layer / venv).with_name("venv").symlink_to(VENV_NAME)
        if requirements:
            await self._run_pip(requirements, venv_path, binds, wheels)

    async def _run_pip(
        self, requirements: Sequence[str], venv_path: str, binds: list[BindMount], wheels: Sequence[Path]
    ) -> None:
        from refuto.evidence.apps.installers.registry_proxy import RegistryProxy

        config = await asyncio.to_thread(_read_pip_config)
        proxy = RegistryProxy(self._cache, config["cert"], config["proxy"], {})
        command = [f"{venv_path}/bin/python", f"{PIP_PATH}/pip/__pip-runner__.py", "install", "--only-binary=:all:"]
        command += ["--no-index"] if config["no_index"] else []
        command += ["--retries=0", "--timeout=600", "--no-cache-dir", "--disable-pip-version-check"]
        command += ["--progress-bar=off", "--no-warn-script-location", f"--constraint={venv_path}/{_CONSTRAINTS_NAME}"]
        index_urls = {"index-url": [config["index_url"]], "extra-index-url": config["extra_index_urls"]}
        for option, urls in (index_urls | {"find-links": config["find_links"]}).items():
            for url in urls:
                if url.startswith(("http:", "https:")):
                    command.append(f"--{option}={proxy.allow_origin(url)}")
                elif (local_path := Path(url.removeprefix("file://"))).exists():
                    # A PyPI mirror stores its files in a sibling directory of `simple`.
                    mounted_path = local_path.parent if local_path.name == "simple" else local_path
                    binds.append(BindMount(mounted_path, str(mounted_path.absolute())))
                    command.append(f"--{option}={local_path.absolute().as_uri()}")
        for index, directory in enumerate(wheels):
            binds.append(BindMount(directory, f"{_WHEELS_PATH}/{index}"))
            command.append(f"--find-links={_WHEELS_PATH}/{index}")
        sandbox = Sandbox(binds, tools=[find_toolchain("python")], limits=self._limits)
        result = await proxy.run_installer(sandbox, [*command, "--", *requirements])
        if "due to an OSError" in result.stdout:
            raise SandboxError(f"pip could not read or write a file:\n{result.stdout[-2000:]}")
        if result.ok:
            return
        log = format_command_log("pip install", result, sandbox)
        log = re.sub(r"(?m)^ *(?:Looking in|Collecting|Downloading|Processing|Obtaining) .*\n", "", log)
        requirement = _parse_unsatisfied_requirement(log)
        file_urls = _list_matching_files(requirement, proxy.listed_files) if requirement else {}
        if restriction := _detect_python_requirement(log, requirement if file_urls else None):
            raise AppPreparationError(log, restriction)
        if file_urls:
            source_url = next((url for name, url in file_urls.items() if not name.endswith(".whl")), None)
            raise MissingWheelError(log, await proxy.download_file(source_url) if source_url else None)
        raise AppPreparationError(log)


def get_pip_mount() -> BindMount:
    """Return the mount of pip's own package, which every virtual environment references."""
    return BindMount(find_pip_directory(), f"{PIP_PATH}/pip")


def _parse_unsatisfied_requirement(log: str) -> Requirement | None:
    """Return the requirement for which pip found no file, with every specifier that `log` reports for its package."""
    unsatisfied = _UNSATISFIED_PATTERN.search(log)
    try:
        requirement = Requirement((unsatisfied[1] or unsatisfied[2]) if unsatisfied else "")
        for cause in map(Requirement, _CONFLICT_CAUSE_PATTERN.findall(log)):
            if canonicalize_name(cause.name) == canonicalize_name(requirement.name):
                requirement.specifier &= cause.specifier
    except InvalidRequirement:
        return None
    return requirement


def _detect_python_requirement(log: str, unsatisfied: Requirement | None) -> Restriction | None:
    """Return the restriction if pip rejected a package, or the versions of `unsatisfied`, for their Requires-Python."""
    if rejected := re.search(r"Package '(\S+)' requires a different Python: \S+ not in '(.+?)'", log):
        return sandbox_restrictions.describe_python_requirement(rejected[2], f"The package {rejected[1]}")
    if unsatisfied is None:
        return None
    specifiers = dict(re.findall(r"(\d[\w.!+]*) Requires-Python ([^;\n]+)", log))
    version = next((str(item) for item in unsatisfied.specifier.filter(specifiers)), None)
    requirer = f"The package {unsatisfied.name} {version}"
    return sandbox_restrictions.describe_python_requirement(specifiers[version], requirer) if version else None


def _list_matching_files(requirement: Requirement, listed_files: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """Return the URLs of the index's files that satisfy `requirement`, newest first, by name.

    pip prints the same error for a version without a usable wheel, and for one that does not exist.
    """
    urls, versions = listed_files.get(canonicalize_name(requirement.name), {}), {}
    for name in urls:
        try:
            versions[name] = parse_wheel_filename(name)[1] if name.endswith(".whl") else parse_sdist_filename(name)[1]
        except ValueError:
            continue
    allowed_versions = set(requirement.specifier.filter(versions.values()))
    names = sorted((name for name in versions if versions[name] in allowed_versions), key=versions.__getitem__)
    return {name: urls[name] for name in reversed(names)}


def find_pip_directory() -> Path:
    spec = find_spec("pip")
    if spec is None or spec.origin is None:
        raise MissingToolError("pip is missing from Refuto's environment. Install Refuto again.")
    return Path(spec.origin).parent


def _read_pip_config() -> dict[str, Any]:
    result = subprocess.run(
        [sys.executable, "-c", _PIP_CONFIG_SCRIPT], capture_output=True, text=True, cwd="/", check=False
    )
    if result.returncode:
        raise MissingToolError(f"Reading pip's configuration failed: {result.stderr.strip()}")
    return dict(json.loads(result.stdout))
