"""Whether the task or its baseline already relied on an address. If neither did, the agent brought it in."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from refuto.evidence.file_tree import read_text_file
from refuto.evidence.sources import read_sources
from refuto.schema.task import Task

REQUEST_SOURCE_NAME = "the request"
"""The name under which the task's own words stand among its files."""

_PLACEHOLDER_PATTERN = re.compile(
    r"""\$\{[^}\n]{0,200}\}|(?<=/)(?:\{\w+\}|<\w+>|:\w+|["'`] *\+ *[\w.()]+(?: *\+ *["'`])?)"""
)
_PATH_CHARACTER_PATTERN = r"[A-Za-z0-9_*./~%@+-]"
_ROUTE_PATTERN = re.compile(rf"""(?:[\s"'`(]|(?<![\w/])\*)(/{_PATH_CHARACTER_PATTERN}+)""")
_HTTP_CALL_PATTERN = re.compile(
    rf"""\b(?:get|post|put|patch|delete|fetch|request|api)(?:Json|JSON|Data)?\(["'`]({_PATH_CHARACTER_PATTERN}+)"""
)
_API_PREFIX_PATTERN = re.compile(r"|api|rest|v\d+")
"""After one of these, a placeholder stands for the endpoint's own name and not for an id."""


class UrlReferenceIndex:
    """The words and files that were there before the agent began."""

    def __init__(self, task: Task, task_directory: Path) -> None:
        # Criteria are left out: the agent never saw them, and a stub's author must not.
        self.texts = {REQUEST_SOURCE_NAME: "\n".join([*(message.content for message in task.history), task.request])}
        """By name."""
        for name in task.attachments:
            if (task_directory / name).is_file() and (text := read_text_file(task_directory / name)):
                self.texts[name] = text
        if workspace := task.get_workspace():
            sources = read_sources(task_directory / workspace)
            self.texts |= {f"{workspace}/{item.path}": item.text for item in sources if item.reachable is not False}
        self._normalized_texts = {name: _PLACEHOLDER_PATTERN.sub("*", text) for name, text in self.texts.items()}
        self._routes = {
            name: {_split_path(route) for route in (*_ROUTE_PATTERN.findall(text), *_HTTP_CALL_PATTERN.findall(text))}
            for name, text in self._normalized_texts.items()
        }

    def find_referencing_sources(self, url: str) -> list[str]:
        """The texts that name this address: whole, or as a base in one place and a path in another."""
        url_parts = urlsplit(url)
        url_segments = tuple(filter(None, url_parts.path.split("/")))
        host_pattern = re.compile(
            rf"(?<![\w.@-]){re.escape(url_parts.netloc)}(?![\w-]|[.:]\w)({_PATH_CHARACTER_PATTERN}*)", re.I | re.ASCII
        )
        source_names = []
        for name, text in self._normalized_texts.items():
            for match in host_pattern.finditer(text):
                if re.search(r"<a\s[^>]*$", text[max(0, match.start() - 200) : match.start()]):
                    continue  # A link for people to follow is not something that the app needs.
                base = _split_path(match[1])
                if _matches_segments(base, url_segments, ""):
                    source_names.append(name)
                elif route_sources := self._find_route_sources(base, url_segments):
                    source_names += [name, *route_sources]
        return list(dict.fromkeys(source_names))

    def _find_route_sources(self, base: tuple[str, ...], url_segments: tuple[str, ...]) -> list[str]:
        """The texts with a path that completes `base`."""
        base = base[:-1] if base[-1:] == ("*",) else tuple(part.removesuffix("*") or part for part in base)
        head, rest = url_segments[: len(base)], url_segments[len(base) :]
        if not rest or not _matches_segments(base, head, ""):
            return []
        previous_segment = head[-1] if head else ""
        return [
            name
            for name, routes in self._routes.items()
            if any(_matches_segments(route, rest, previous_segment) for route in routes)
        ]


def _split_path(path: str) -> tuple[str, ...]:
    return tuple(filter(None, path.rstrip(".").split("/")))


def _matches_segments(pattern: Sequence[str], segments: Sequence[str], previous_segment: str) -> bool:
    if len(pattern) != len(segments):
        return False
    return all(
        fnmatchcase(segment, part) and not (part == "*" and _API_PREFIX_PATTERN.fullmatch(previous))
        for part, segment, previous in zip(pattern, segments, (previous_segment, *segments), strict=False)
    )
