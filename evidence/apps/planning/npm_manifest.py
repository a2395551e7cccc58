"""Reads a submission's package.json files and workspaces."""

import posixpath
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel, Field, JsonValue, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from refuto.evidence.apps.launch_plan import NodeManager
from refuto.evidence.apps.planning.project_files import ProjectFiles, get_directory, join_path, list_ancestors
from refuto.evidence.apps.preparation_error import AppPreparationError

LOCK_FILES: dict[str, NodeManager] = {
    "pnpm-lock.yaml": "pnpm",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "yarn.lock": "yarn",
    "npm-shrinkwrap.json": "npm",
    "package-lock.json": "npm",
}
_MANAGERS: tuple[NodeManager, ...] = ("pnpm", "yarn", "bun", "npm")
_SCRIPT_CALL_PATTERN = re.compile(r"\b(?:npm|pnpm|yarn|bun)(?::| +(?:run(?:-script)? +)?)([\w:.*-]+)")
_SCRIPT_RUNNER_PATTERN = re.compile(r"\b(?:run-[ps]|npm-run-all)\b([^&|;]*)")
_PNPM_VERSIONS_BY_LOCK_VERSION = {"5": "7", "6": "8"}
_MAX_YAML_ALIAS_COUNT = 20


class NpmManifest(BaseModel):
    """The package.json fields that Refuto uses. Registry settings are deliberately ignored."""

    name: JsonValue = None
    version: JsonValue = None
    main: JsonValue = None
    bin: JsonValue = None
    gypfile: JsonValue = None
    scripts: dict[str, JsonValue] = Field(default_factory=dict)
    dependencies: dict[str, str] = Field(default_factory=dict)
    devDependencies: dict[str, str] = Field(default_factory=dict)
    optionalDependencies: dict[str, str] = Field(default_factory=dict)
    peerDependencies: dict[str, str] = Field(default_factory=dict)
    overrides: JsonValue = None
    resolutions: JsonValue = None
    patchedDependencies: JsonValue = None
    catalog: JsonValue = None
    catalogs: JsonValue = None
    pnpm: JsonValue = None
    engines: JsonValue = None
    packageManager: JsonValue = None
    workspaces: list[str] | dict[str, JsonValue] = Field(default_factory=list)

    @property
    def all_dependencies(self) -> dict[str, str]:
        return self.peerDependencies | self.optionalDependencies | self.devDependencies | self.dependencies

    @property
    def node_version_range(self) -> str:
        return str(self.engines.get("node", "")) if isinstance(self.engines, dict) else ""

    def expand_command(self, command: str) -> str:
        """Return `command`, followed by a line for each script that it runs, directly or through other scripts."""
        lines, remaining = [command], dict(self.scripts)
        for line in lines:
            patterns = _SCRIPT_CALL_PATTERN.findall(line) + " ".join(_SCRIPT_RUNNER_PATTERN.findall(line)).split()
            patterns = [prefix + pattern.strip("\"'") for pattern in patterns[:50] for prefix in ("pre", "", "post")]
            called = [name for name in remaining if any(fnmatchcase(name, pattern[:100]) for pattern in patterns)]
            lines += [str(remaining.pop(name)) for name in called]
        return "\n".join(lines)

    def expand_script(self, name: str) -> str:
        """Return the text of the script `name` and of those that it runs, or "" if there is no such script."""
        return self.expand_command(str(self.scripts[name])) if name in self.scripts else ""


@dataclass(frozen=True)
class NpmProject:
    """A directory of the submission with its package.json, which is empty if the file does not exist."""

    files: ProjectFiles
    directory: str
    manifest: NpmManifest

    @classmethod
    def load(cls, files: ProjectFiles, directory: str) -> "NpmProject":
        """Parse the manifest in `directory`. If it is invalid, raise `AppPreparationError`."""
        name = join_path(directory, "package.json")
        try:
            return cls(files, directory, NpmManifest.model_validate_json(files.read_text(name) or "{}"))
        except ValidationError as error:
            first_error = error.errors()[0]
            raise AppPreparationError(
                " ".join([f"{name} is not valid:", *map(str, first_error["loc"]), first_error["msg"]])
            ) from error

    def resolve_path(self, name: str) -> str:
        """Convert the project-relative path `name` to a submission-relative path."""
        return join_path(self.directory, name)

    def read_pnpm_workspace(self) -> dict[str, Any]:
        """Return the content of pnpm-workspace.yaml. If it is invalid, raise `AppPreparationError`."""
        name = self.resolve_path("pnpm-workspace.yaml")
        text = self.files.read_text(name)
        if len(re.findall(r"[\s,\[]\*\w", text)) > _MAX_YAML_ALIAS_COUNT:  # Nested aliases expand exponentially.
            raise AppPreparationError(f"{name} has more than {_MAX_YAML_ALIAS_COUNT} aliases.")
        try:
            document = YAML(typ="safe").load(text) if text else None
        except (YAMLError, RecursionError) as error:
            raise AppPreparationError(f"{name} is not valid: {error}") from error
        return document if isinstance(document, dict) else {}

    def list_workspaces(self) -> list[str]:
        """Return the submission-relative directories of the project's workspace members."""
        declared = self.manifest.workspaces
        patterns = self.read_pnpm_workspace().get("packages") or (
            declared if isinstance(declared, list) else declared.get("packages")
        )
        if not patterns or not isinstance(patterns, list):
            return []
        globs = [self.resolve_path(str(pattern)) for pattern in patterns]
        directories = (get_directory(name) for name in self.files.paths if posixpath.basename(name) == "package.json")
        return [
            directory
            for directory in directories
            if directory != self.directory and any(fnmatchcase(directory, glob) for glob in globs)
        ]

    def find_workspace_root(self) -> "NpmProject":
        """Return the project whose install covers this one: its workspace's root, or itself."""
        ancestors = (NpmProject.load(self.files, directory) for directory in list_ancestors(self.directory)[1:])
        return next((project for project in ancestors if self.directory in project.list_workspaces()), self)

    def detect_manager(self) -> NodeManager:
        """Return the package manager that `packageManager`, a lock file or the project's scripts indicate."""
        root = self.find_workspace_root()
        scripts = " ".join(map(root.manifest.expand_script, ("build", "start", "dev")))
        candidates: list[NodeManager] = [
            *(name for name in _MANAGERS if str(root.manifest.packageManager).startswith(f"{name}@")),
            *(name for lock, name in LOCK_FILES.items() if self.files.has_file(root.directory, lock)),
            *(name for name in _MANAGERS[:1] if self.files.has_file(root.directory, "pnpm-workspace.yaml")),
            *(name for name in _MANAGERS[:3] if re.search(rf"(?<![\w-]){name} ", scripts)),
        ]
        return candidates[0] if candidates else "npm"

    def detect_manager_version(self, manager: str) -> str:
        """Return the version of `manager` that the project names, else the major version that wrote its lock file."""
        if named := re.match(rf"{manager}@\^?(\d+(?:\.\d+){{0,2}}(?:-[a-z\d.]+)?)", str(self.manifest.packageManager)):
            return named[1]
        if manager == "pnpm":
            lock = re.match(r"lockfileVersion: '?(\d+)", self.files.read_text(self.resolve_path("pnpm-lock.yaml")))
            return _PNPM_VERSIONS_BY_LOCK_VERSION.get(lock[1] if lock else "", "10")
        if manager == "yarn":
            is_modern = "\n__metadata:" in self.files.read_text(self.resolve_path("yarn.lock"))
            return "4" if is_modern or self.files.has_file(self.directory, ".yarnrc.yml") else "1"
        return "latest"
