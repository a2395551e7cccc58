"""Follows references from an app's entries. A file is unreachable only where nothing else could load it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from urllib.parse import unquote

from refuto.evidence.apps.static_app import find_entry_page
from refuto.evidence.sources.reference_extraction import (
    PAGE_SUFFIXES,
    SCRIPT_SUFFIXES,
    STYLE_SUFFIXES,
    FileReferences,
    extract_references,
)

_CODE_SUFFIXES = SCRIPT_SUFFIXES + STYLE_SUFFIXES + PAGE_SUFFIXES
_MODULE_SUFFIXES = (
    "",
    *SCRIPT_SUFFIXES,
    *STYLE_SUFFIXES,
    ".json",
    ".py",
    *(f"/index{end}" for end in SCRIPT_SUFFIXES),
    "/__init__.py",
)
_CONFIG_FILES = re.compile(r"(^|/)(package\.json|\.\w+rc(\.\w+)?|[\w.-]+\.(config|d)\.\w+)$")
_NEXT_ENTRIES = re.compile(
    r"(src/)?(pages/.*|middleware|proxy|instrumentation(-client)?|mdx-components|app/(.*/)?(page|layout|route|template"
    r"|loading|(global-)?(error|not-found)|default|forbidden|unauthorized|sitemap|robots|manifest|[\w-]*(icon|image)\d*))"
    r"\.(m?[jt]sx?|mdx)"
)
_PLAIN_BUILDS = re.compile(r'"build"\s*:\s*"[^"]*\b(vite|next|react-scripts)\b')
_LOADS_BY_CONVENTION = re.compile(
    r'"(unplugin-|vite-plugin-(pages|pwa|vue-layouts)|@sveltejs/kit|@remix-run/dev|@react-router/dev|vike"'
    r"|@tanstack/(router-plugin|router-vite|\w+-start)|@solidjs/start|@builder\.io/qwik|@generouted)"
)


def compute_reachability(texts: Mapping[str, str], start_command: str | None) -> dict[str, bool | None]:
    """For each file: True if an entry leads to it, False if none can, and None if that cannot be told."""
    graph = _ReferenceGraph(texts)
    entry_points, is_exhaustive = _find_entry_points(graph, texts, start_command)
    reached = graph.find_reachable(entry_points)
    possibly_reached = graph.find_reachable([*reached, *filter(_CONFIG_FILES.search, texts)], match_by_stem=True)
    dynamic_suffixes = tuple(
        {suffix for path in possibly_reached for suffix in graph.get_references(path).dynamic_suffixes}
    )
    possibly_reached = graph.find_reachable(
        [*possibly_reached, *(path for path in texts if path.endswith(dynamic_suffixes))], match_by_stem=True
    )

    def is_reachable(path: str) -> bool | None:
        ruled_out = is_exhaustive and path.endswith(_CODE_SUFFIXES) and path not in possibly_reached
        return True if path in reached else False if ruled_out else None

    return {path: is_reachable(path) for path in texts}


def _find_entry_points(
    graph: "_ReferenceGraph", texts: Mapping[str, str], start_command: str | None
) -> tuple[set[str], bool]:
    """The entries, and whether the app is of a kind that has no others."""
    manifest = texts.get("package.json", "")
    if re.search(r'"next"\s*:', manifest):
        return {path for path in texts if _NEXT_ENTRIES.fullmatch(path)}, not re.search(
            r"\bnode\b", start_command or ""
        )
    page = find_entry_page(texts)
    entry_points = {page} if page else set()
    if start_command or (manifest and page not in ("index.html", "public/index.html")) or not page:
        scripts = re.findall(r'"(?:start|dev|main)"\s*:\s*"([^"]*)"', manifest)
        tokens = re.findall(r"[\w./-]+", " ".join([start_command or "", *scripts]).replace("flask", "app wsgi"))
        modules = tokens + [token.replace(".", "/") for token in tokens]
        return entry_points | {
            path for module in modules for path in graph.resolve_reference("", module, _MODULE_SUFFIXES)
        }, False
    if "react-scripts" in manifest:
        entry_points |= graph.resolve_reference("", "src/index", _MODULE_SUFFIXES)
    has_build_script = '"build"' in manifest
    is_standard_build = _PLAIN_BUILDS.search(manifest) if has_build_script else "/" not in page
    return entry_points, bool(is_standard_build) and not _LOADS_BY_CONVENTION.search(manifest)


class _ReferenceGraph:
    """The references between one app's files."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts
        self._reference_cache: dict[str, FileReferences] = {}
        self._paths_by_stem: dict[str, set[str]] = defaultdict(set)
        for name in texts:
            path = PurePosixPath(name.lower())
            self._paths_by_stem[_get_stem(name)].add(name)
            if path.stem == "index":
                self._paths_by_stem[path.parent.name].add(name)

    def get_references(self, path: str) -> FileReferences:
        if path not in self._reference_cache:
            readable = path.endswith((*_CODE_SUFFIXES, ".py", ".mdx", ".astro", ".ejs", "package.json"))
            self._reference_cache[path] = extract_references(path, self._texts[path] if readable else "")
        return self._reference_cache[path]

    def find_reachable(self, entry_points: Iterable[str], match_by_stem: bool = False) -> set[str]:
        """All that the entries lead to. `loosely`, a name that matches no file leads to every file named like it."""
        reached, pending, seen_stems = set(entry_points), list(entry_points), set()
        while pending:
            current_path = pending.pop()
            file_references = self.get_references(current_path)
            lookups = [(module, _MODULE_SUFFIXES) for module in file_references.imports]
            lookups += [
                (path, ("", ".html", "/index.html")) for path in file_references.paths - file_references.imports
            ]
            for reference, suffixes in lookups:
                targets = self.resolve_reference(posixpath.dirname(current_path), reference, suffixes)
                if (
                    match_by_stem
                    and not targets
                    and _may_be_file(reference, file_references)
                    and _get_stem(reference) not in seen_stems
                ):
                    seen_stems.add(_get_stem(reference))
                    targets = self._paths_by_stem.get(_get_stem(reference), set())
                pending += targets - reached
                reached |= targets
        return reached

    def resolve_reference(self, directory: str, reference: str, suffixes: Iterable[str]) -> set[str]:
        """The file that a reference from `folder` means, under the usual roots and aliases, or nothing."""
        path = re.split(r"(?<=.)[?#]", unquote(reference))[0]
        if alias := re.match(r"[@~#$]/?", path):
            roots, path = ["src", "", "app"], path[alias.end() :]
        elif path.startswith("/"):
            roots = ["", "public", "static", directory]
        else:  # An address in a script is relative to the page, and a bare module may be to the project.
            roots = [directory, "", "src", "public", "templates", "static"]
        for root in roots:
            base = posixpath.normpath(f"./{root}/{path}")
            compiled_from = [base[:-3] + suffix for suffix in (".ts", ".tsx")] if base.endswith(".js") else []
            for candidate in (*(posixpath.normpath(base + suffix) for suffix in suffixes), *compiled_from):
                if candidate in self._texts:
                    return {candidate}
        return set()


def _get_stem(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2].lower().lstrip("_@~#$").partition(".")[0]


def _may_be_file(reference: str, file_references: FileReferences) -> bool:
    return (
        reference in file_references.imports
        or reference.endswith(_CODE_SUFFIXES)
        or reference.startswith(("./", "../", "src/"))
    )
