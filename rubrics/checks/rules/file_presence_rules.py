"""Rules that check which files and directories exist."""

import filecmp
from fnmatch import fnmatch
from typing import ClassVar

from pydantic import Field

from refuto.evidence.file_tree import walk_directory
from refuto.rubrics.checks.path_resolution import (
    LOGS_DIRECTORY,
    OUTPUTS_DIRECTORY,
    ConfinedPath,
    get_top_directory,
    normalize_confined_path,
)
from refuto.rubrics.checks.rules.file_check_interface import CheckContext, CheckFailedError, CheckRule, quote_values
from refuto.schema.base_models import InputModel


class FileExistsRule(CheckRule):
    """A file or directory exists."""

    reads_content: ClassVar[bool] = False
    file: ConfinedPath

    def evaluate(self, context: CheckContext) -> str:
        if not context.resolve_path(self.file).exists():
            raise CheckFailedError(f"{self.file} is missing.")
        return f"{self.file} exists."

    def list_target_paths(self) -> list[str]:
        return [self.file]


class FileAbsentRule(CheckRule):
    """A file or directory does not exist."""

    reads_content: ClassVar[bool] = False
    file: ConfinedPath

    def evaluate(self, context: CheckContext) -> str:
        if context.resolve_path(self.file).exists():
            raise CheckFailedError(f"{self.file} exists.")
        return f"{self.file} does not exist."


class FileReferencePair(InputModel):
    """A file and the reference file that it must equal."""

    file: ConfinedPath
    reference_file: ConfinedPath


class FilesUnchangedRule(CheckRule):
    """Files have the same bytes as their references."""

    reads_content: ClassVar[bool] = False
    matches: list[FileReferencePair]

    def evaluate(self, context: CheckContext) -> str:
        for pair in self.matches:
            reference = context.require_file(pair.reference_file, is_source=True)
            filecmp.clear_cache()
            if not filecmp.cmp(context.require_file(pair.file), reference, shallow=False):
                raise CheckFailedError(f"{pair.file} differs from {pair.reference_file}.")
        return f"Unchanged: {quote_values(self.list_target_paths())}."

    def list_target_paths(self) -> list[str]:
        return [pair.file for pair in self.matches]

    def list_source_paths(self) -> list[str]:
        return [pair.reference_file for pair in self.matches]


class DirectoryStructureRule(CheckRule):
    """The required files and directories exist, and the forbidden paths do not."""

    reads_content: ClassVar[bool] = False
    root: ConfinedPath = "."
    required_files: list[ConfinedPath] = Field(default_factory=list)
    required_dirs: list[ConfinedPath] = Field(default_factory=list)
    forbidden_paths: list[ConfinedPath] = Field(default_factory=list)

    def evaluate(self, context: CheckContext) -> str:
        def prepend_root(paths: list[str]) -> list[str]:
            return paths if context.published else [_join_root(self.root, path) for path in paths]

        missing_files = [path for path in prepend_root(self.required_files) if not context.resolve_path(path).is_file()]
        missing_dirs = [path for path in prepend_root(self.required_dirs) if not context.resolve_path(path).is_dir()]
        forbidden = [path for path in prepend_root(self.forbidden_paths) if context.resolve_path(path).exists()]
        problems = {"Missing files": missing_files, "Missing folders": missing_dirs, "Forbidden, but there": forbidden}
        if any(problems.values()):
            raise CheckFailedError(
                " ".join(f"{label}: {quote_values(paths)}." for label, paths in problems.items() if paths)
            )
        return "All that is required is there, and nothing that is forbidden."

    def list_target_paths(self) -> list[str]:
        return [_join_root(self.root, path) for path in self.required_files]


class NoExtraFilesRule(CheckRule):
    """A directory contains only the expected files."""

    reads_content: ClassVar[bool] = False
    root: ConfinedPath = "."
    expected_files: list[ConfinedPath] = Field(default_factory=list)
    ignore_patterns: list[str] = Field(default_factory=list)

    def evaluate(self, context: CheckContext) -> str:
        root = context.resolve_path(self.root)
        entries = walk_directory(root) if root.is_dir() else ()
        names = sorted(name for name, entry in entries if not entry.is_dir(follow_symlinks=False))
        expected = {root / path for path in self.expected_files}
        if not context.published:
            expected |= {context.resolve_path(path) for path in self.list_target_paths()}
        extra = [
            name
            for name in names
            if root / name not in expected and not any(fnmatch(name, pattern) for pattern in self.ignore_patterns)
        ]
        if extra:
            raise CheckFailedError(f"Not expected in {self.root}: {quote_values(extra)}.")
        return f"{self.root} holds only expected files."

    def list_target_paths(self) -> list[str]:
        return [_join_root(self.root, path) for path in self.expected_files]


def _join_root(root: str, path: str) -> str:
    """Prefix `path` with `root`, unless it already starts with `root` or a run directory. Checklists use both forms."""
    has_root = path.startswith(f"{root}/") or get_top_directory(path) in (OUTPUTS_DIRECTORY, LOGS_DIRECTORY)
    return path if has_root else normalize_confined_path(f"{root}/{path}")
