"""Finds what one source file may refer to. It reads no grammar, and errs towards finding too much."""

import re
from dataclasses import dataclass

SCRIPT_SUFFIXES = (".js", ".jsx", ".ts", ".tsx", ".mjs", ".cjs", ".mts", ".vue", ".svelte")
STYLE_SUFFIXES = (".css", ".scss", ".sass", ".less")
PAGE_SUFFIXES = (".html", ".htm")

_COMMENT = re.compile(r"^[ \t]*(?://.*|/\*(?s:.*?)(?:\*/|\Z)|<!--(?s:.*?)(?:-->|\Z))", re.MULTILINE)
_IMPORT = re.compile(r"""\b(?:from|import|require|use|forward)\s{0,9}\(?\s{0,99}["'`]([^"'`\s${]{1,300})["'`]""")
_PATH = re.compile(r"""["'`(=,\s]([\w@~$#./%\[\]-]{1,300})(?=["'`)?#>\s])""")
_PYTHON_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+\(?([\w., \t]*)", re.MULTILINE)
_DYNAMIC_IMPORT = re.compile(
    r"""\b(?:import|require|importScripts|Worker|getScript)\((?!\s{0,99}(?:["'][^"']{0,300}["']|`[^`$]{0,300}`)\s{0,99}[,)])"""
    r"""(?!new URL\(["'])|import\.meta\.glob|require\.context|createElement\(["'`](?:script|link)|importmap"""
)
_DYNAMIC_NAME_SUFFIX = re.compile(r"""(?:\}|\+\s{0,9}["'`])[\w./-]{0,99}(\.\w{2,6})["'`?#]""")


@dataclass(frozen=True)
class FileReferences:
    """What a file names."""

    imports: set[str]
    """Modules, as written."""
    paths: set[str]
    """Everything else that looks like a file's name or an address."""
    dynamic_suffixes: set[str]
    """The suffixes of files that it may load by a name that it works out while running."""


def extract_references(path: str, text: str) -> FileReferences:
    if path.endswith(".py"):
        return FileReferences(_extract_python_imports(text), _extract_paths(text), set())
    code = _COMMENT.sub("", text)
    dynamic_suffixes = {
        *_DYNAMIC_NAME_SUFFIX.findall(code),
        *(SCRIPT_SUFFIXES + STYLE_SUFFIXES if _DYNAMIC_IMPORT.search(code) else ()),
    }
    return FileReferences(set(_IMPORT.findall(code)), _extract_paths(code), dynamic_suffixes)


def _extract_paths(text: str) -> set[str]:
    links = re.findall(
        r"""\bhref=["']([\w -]{1,99}(?:\.\w+)?)["'#?]|["']([\w./-]{1,99} [\w ./-]{1,99}\.\w{2,4})["']""", text
    )
    return {path for path in _PATH.findall(text) if "." in path or "/" in path} | {
        href or quoted_path for href, quoted_path in links
    }


def _extract_python_imports(text: str) -> set[str]:
    modules = set()
    for package, names in _PYTHON_IMPORT.findall(text):
        relative_level = len(package) - len(package.lstrip("."))
        base = "../" * (relative_level - 1) + package.lstrip(".").replace(".", "/")
        modules |= {base or ".", *(f"{base or '.'}/{name.replace('.', '/')}" for name in re.findall(r"[\w.]+", names))}
    return modules
