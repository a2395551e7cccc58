"""Reads the requirements that a Python project declares, and infers them from imports if it declares none."""

import json
import re
import sys
import tomllib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from refuto.evidence.apps.planning.project_files import ProjectFiles, get_directory, join_path
from refuto.evidence.apps.preparation_error import AppPreparationError
from refuto.evidence.file_tree import read_text_file

MANIFEST_NAMES = ("requirements.txt", "pyproject.toml", "Pipfile")
_INCLUDE_PATTERN = re.compile(r"(?:-r|--requirement)[\s=]*(\S+)")
_EXTERNAL_SOURCE_PATTERN = re.compile(r"(?:git\+|https?://)")
_IMPORT_PATTERN = re.compile(r"^(?:from (\w+)[\w.]* import|import (\w+))", re.MULTILINE)
_CONSTRAINT_PATTERN = re.compile(r"[a-z\d][a-z\d-]*==\d[\w.!+]*", re.ASCII)
_PACKAGES_BY_MODULE = {
    "PIL": ["pillow"],
    "bs4": ["beautifulsoup4"],
    "cv2": ["opencv-python-headless"],
    "dateutil": ["python-dateutil"],
    "dotenv": ["python-dotenv"],
    "fastapi": ["fastapi", "python-multipart", "jinja2"],
    "fasthtml": ["python-fasthtml"],
    "jose": ["python-jose"],
    "jwt": ["pyjwt"],
    "rest_framework": ["djangorestframework"],
    "sklearn": ["scikit-learn"],
    "socketio": ["python-socketio"],
    "yaml": ["pyyaml"],
}
"""The packages for the modules whose name is not that of the only package that they need."""


@dataclass
class PythonRequirements:
    """The declared requirements of a project, without options, URLs or local paths."""

    specifiers: list[str] = field(default_factory=list)
    has_external_source: bool = False
    """Whether the project names a git repository, a URL or an index, none of which is used."""
    constraints: list[str] = field(default_factory=list)
    """The versions that a lock file pins. They apply to the packages that are installed, and add none."""

    def add_line(self, line: str) -> None:
        self.has_external_source |= bool(_EXTERNAL_SOURCE_PATTERN.search(line))
        try:
            requirement = Requirement(re.sub(r"\s--.*", "", line[:1000]).strip())
        except InvalidRequirement:
            return
        requirement.url = None
        self.specifiers = sorted({*self.specifiers, str(requirement)})

    @property
    def names(self) -> set[str]:
        return {canonicalize_name(Requirement(specifier).name) for specifier in self.specifiers}


def read_toml(files: ProjectFiles, name: str, *keys: str) -> dict[str, Any]:
    """Return the table at `keys` in the file `name`, or {}. If the file is invalid, raise `AppPreparationError`."""
    try:
        table: Any = tomllib.loads(files.read_text(name))
    except (ValueError, RecursionError) as error:
        raise AppPreparationError(f"{name} is not valid: {error}") from error
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def read_requirements(files: ProjectFiles, directory: str) -> PythonRequirements:
    """Return the requirements in the requirements.txt, pyproject.toml and Pipfile of `directory`."""
    requirements = PythonRequirements()
    pending, seen = [join_path(directory, "requirements.txt")], set()
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            for line in map(
                str.strip, re.sub(r"\\\n|(?:^|[ \t])#.*", " ", files.read_text(name), flags=re.M).split("\n")
            ):
                if include := _INCLUDE_PATTERN.fullmatch(line):
                    pending.append(join_path(get_directory(name), include[1]))
                else:
                    requirements.add_line(line)
    pyproject = join_path(directory, "pyproject.toml")
    dependencies = read_toml(files, pyproject, "project").get("dependencies")
    for dependency in dependencies if isinstance(dependencies, list) else ():
        requirements.add_line(str(dependency))
    tables = read_toml(files, pyproject, "tool", "poetry", "dependencies")
    for name, value in (tables | read_toml(files, join_path(directory, "Pipfile"), "packages")).items():
        if name != "python":
            requirements.add_line(_convert_table_entry(name, value))
    return requirements


def read_python_specifier(files: ProjectFiles, directory: str) -> str:
    """Return the versions of Python that the project in `directory` declares, such as `>=3.12`, or ""."""
    pyproject = join_path(directory, "pyproject.toml")
    poetry_version = read_toml(files, pyproject, "tool", "poetry", "dependencies").get("python", "*")
    declared = read_toml(files, pyproject, "project").get("requires-python", _convert_table_entry("", poetry_version))
    pinned = files.read_pinned_version(directory, ".python-version", "runtime.txt")
    return str(declared or (pinned and f">={pinned}"))


def read_locked_versions(files: ProjectFiles, directory: str) -> list[str]:
    """Return a constraint for each package that poetry.lock or Pipfile.lock pins to one version.

    An invalid lock file pins nothing.
    """
    pins: list[tuple[str, str]] = []
    invalid_file_errors = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
    with suppress(*invalid_file_errors):
        packages = tomllib.loads(_read_lock_file(files, join_path(directory, "poetry.lock")))["package"]
        pins += [(canonicalize_name(package["name"]), f"=={package['version']}") for package in packages]
    with suppress(*invalid_file_errors):
        packages = json.loads(_read_lock_file(files, join_path(directory, "Pipfile.lock")))["default"]
        pins += [(canonicalize_name(name), str(entry.get("version"))) for name, entry in packages.items()]
    version_counts = Counter(name for name, _ in set(pins))  # A version may depend on the platform.
    constraints = {name + version for name, version in pins if version_counts[name] == 1}
    return sorted(filter(_CONSTRAINT_PATTERN.fullmatch, constraints))


def list_imported_modules(files: ProjectFiles, directory: str) -> set[str]:
    """Return the top-level modules that the sources in `directory` import unconditionally."""
    sources = (name for name in files.list_sources(directory, (".py",)) if not re.search(r"(?:^|/)(?:conf)?test", name))
    return {first or second for name in sources for first, second in _IMPORT_PATTERN.findall(files.read_text(name))}


def infer_packages(files: ProjectFiles, directory: str) -> list[str]:
    """Return the packages for the imports in `directory` that are neither local nor in the standard library."""
    local_names = {part for name in files.paths if name.endswith(".py") for part in name.removesuffix(".py").split("/")}
    modules = list_imported_modules(files, directory) - local_names - sys.stdlib_module_names
    return sorted({package for module in modules for package in _PACKAGES_BY_MODULE.get(module, [module])})


def _read_lock_file(files: ProjectFiles, name: str) -> str:
    """Return the whole text of a lock file, which `ProjectFiles.read_text` would truncate."""
    return read_text_file(files.paths[name]) or ""


def _convert_table_entry(name: str, value: object) -> str:
    """Convert a dependency in the notation of Poetry or Pipenv to a requirement specifier."""
    options: dict[str, Any] = value if isinstance(value, dict) else {"version": value}
    extras = f"[{','.join(map(str, options['extras']))}]" if isinstance(options.get("extras"), list) else ""
    version = str(options.get("version", "*")).strip()
    if match := re.fullmatch(r"([\^~])(\d+)((?:\.\d+)*)", version):
        is_major_range = not match[3] or (match[1] == "^" and match[2] != "0")
        prefix = match[2] if is_major_range else f"{match[2]}.{match[3].split('.')[1]}"
        version = f">={match[2]}{match[3]},=={prefix}.*"
    elif version[:1].isdigit():
        version = f"=={version}"
    return f"{name}{extras}{version if version[:1] in ('<', '>', '=', '~', '!') else ''}"
