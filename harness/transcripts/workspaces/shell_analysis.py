"""Decides whether a recorded shell command left the files unchanged, can be executed again, or has unknown effects."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from refuto.harness.transcripts.workspaces.workspace_files import UnrecoverableError

_Effect = Literal["filter", "query", "write"]
"""A filter's output depends only on its input. A query's depends on the machine. Neither changes source files."""

_FILTER_PATTERN = re.compile(
    "cat|echo|printf|head|tail|e?grep|cut|tr|wc|nl|cd|pwd|test|true|false|:|set|basename|dirname"
)
_WRITER_PATTERN = re.compile("rm|mv|cp|touch|mkdir|rmdir|tee|chmod")
_QUERY_PATTERN = re.compile(
    r"(?:ls|tree|rg|stat|file|du|df|diff|cmp|jq|od|which|type|date|printenv|whoami|uname|sleep|ps|lsof|ss|p?kill|open"
    r"|xdg-open|realpath|sha256sum|md5sum|shasum|column)(?!\S)|env$|uniq(?: -\w+)*$"
    r"|git (?:-C \S+ |--no-pager )*(?:status|diff|log|show|branch|blame|grep|ls-files|rev-parse|remote|add|commit|push"
    r"|fetch|init|tag|config|(?:checkout -b|switch -c) \S+$)(?!\S)"
    r"|(?:npm|pnpm|yarn|bun) (?:run )?(?:test|build|dev|start|preview|lint|typecheck|ls|ci)(?!\S)"
    r"|(?:npx |uv run )?(?:tsc (?:.* )?--noEmit|eslint|vitest|jest|vite(?: build| preview)?$|ruff check|pytest|mypy)"
    r"|python3? -m (?:pytest|unittest|http\.server|py_compile)|node --(?:check|test)|\S+ (?:--version|--help)$"
    r"|find (?!.*-(?:delete|exec|ok|fprint))|curl (?!(?:.* )?(?:-\w*[oO]|--output|--remote-name) ?(?! |/dev/null))"
    r"|awk (?!.*(?:>|system|inplace))",
    re.DOTALL,
)
_REWRITING_OPTION_PATTERN = re.compile(r" (?:--fix|--write|--update\S*|--output\S*)(?!\S)|(?:jest|vitest|test) .*-u\b")
_INLINE_SCRIPT_PATTERN = re.compile(r"python3?(?: -c .*| -)?|node(?: -e .*| -)?|perl -\w*[pi].*", re.DOTALL)
_NONDETERMINISM_PATTERN = re.compile(
    r"\b(?:import|from) [\w, ]*\b(?:random|time|datetime|uuid|secrets|subprocess|urllib|requests)\b"
    r"|\bDate\b|Math\.random|child_process|\benviron\b|process\.env"
)
_MACHINE_VARIABLES = frozenset({"HOME", "USER", "RANDOM", "HOSTNAME", "SECONDS", "$"})
_CONDITIONAL_TYPES = frozenset({"if_statement", "while_statement", "negated_command"})


@dataclass(frozen=True)
class ReplayPlan:
    """How to execute a command that changes files."""

    skipped_programs: frozenset[str]
    """The queries, which are not executed again."""


def plan_replay(script: str) -> ReplayPlan | None:
    """Return the plan for `script`, or None if it changes no file.

    Raises:
        UnrecoverableError: The files that `script` writes cannot be determined by executing it again.
    """
    root = Parser(_load_language()).parse(script.encode(errors="replace")).root_node
    if root.has_error:
        raise UnrecoverableError("a command is not valid bash")
    nodes = list(_iter_nodes(root))
    effects = {node: _classify_command(node, script) for node in nodes if node.type == "command"}
    targets = [target for node in nodes if (target := _get_redirection_target(node))]
    if "write" not in effects.values() and all(target.startswith("/tmp/") for target in targets):
        return None
    queries = [node for node, effect in effects.items() if effect == "query"]
    skipped_programs = frozenset(map(_get_program, queries))
    executed_programs = {_get_program(node) for node, effect in effects.items() if effect != "query"}
    if (
        skipped_programs & executed_programs
        or any(_may_affect_files(node, effects) for node in queries)
        or any(_get_text(node) in _MACHINE_VARIABLES for node in nodes if node.type.endswith("variable_name"))
    ):
        raise UnrecoverableError("a command wrote files that depend on its machine")
    return ReplayPlan(skipped_programs)


def _classify_command(node: Node, script: str) -> _Effect:
    program = _get_program(node)
    command = " ".join([program, *map(_get_text, node.children_by_field_name("argument"))])
    if _FILTER_PATTERN.fullmatch(program):
        return "filter"
    if program in ("sed", "sort"):
        return "write" if re.search(r" (?:-\w*[io]|--in-place|--output)|[/;'\" ]w ", command) else "filter"
    if _WRITER_PATTERN.fullmatch(program) or (
        _INLINE_SCRIPT_PATTERN.fullmatch(command) and not _NONDETERMINISM_PATTERN.search(script)
    ):
        return "write"
    is_query = _QUERY_PATTERN.match(command) and not _REWRITING_OPTION_PATTERN.search(command)
    if is_query and re.fullmatch(r"[\w.-]+", program):
        return "query"
    # The arguments can contain secrets.
    name = re.sub(r"[^\w.-]", "", program.rpartition("/")[2])[:30]
    raise UnrecoverableError(f"a `{name}` command may have changed files")


def _may_affect_files(query: Node, effects: dict[Node, _Effect]) -> bool:
    """Return whether the output or the exit status of `query` can determine what is written."""
    ancestors = list(_iter_ancestors(query))
    if any(effects.get(ancestor) == "query" for ancestor in ancestors):
        return False  # It is in an argument of another query, and is judged as a part of that.
    for ancestor in ancestors:
        is_alternative = any(child.type == "||" for child in ancestor.children)
        if is_alternative or ancestor.type in _CONDITIONAL_TYPES or ancestor.type.endswith("_substitution"):
            return True
        receivers = _iter_output_nodes(ancestor) if ancestor.type in ("pipeline", "redirected_statement") else ()
        if any(effects.get(node) == "write" or _get_redirection_target(node) for node in receivers):
            return True
    return False


def _iter_output_nodes(node: Node) -> Iterator[Node]:
    """Yield the nodes of a pipeline or a redirection that receive the output of its first part."""
    for child in node.children[1:]:
        yield from _iter_nodes(child)


def _get_redirection_target(node: Node) -> str | None:
    """Return the file that `node` redirects output to, unless it is a device or a file descriptor."""
    if node.type != "file_redirect" or not any(">" in child.type for child in node.children):
        return None
    destination = node.child_by_field_name("destination")
    if destination is None or (destination.type == "number" and ">&" in _get_text(node)):
        return None
    target = _get_text(destination).strip("'\"")
    return None if target.startswith("/dev/") else target


def _iter_nodes(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += node.children


def _iter_ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        yield (node := node.parent)


def _get_program(command: Node) -> str:
    name = command.child_by_field_name("name")
    return _get_text(name) if name else ""


def _get_text(node: Node) -> str:
    return (node.text or b"").decode()


@cache
def _load_language() -> Language:
    return Language(tree_sitter_bash.language())
