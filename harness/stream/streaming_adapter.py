"""Loads a user's adapter for a native streaming model, and tracks the files that it reads."""

import os
import site
import sys
import sysconfig
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from pkgutil import resolve_name
from runpy import run_path
from typing import Any, Protocol, TypeVar

from refuto.errors import InputError

T = TypeVar("T")

_running_adapter: ContextVar["StreamingAdapter | None"] = ContextVar("running_adapter", default=None)


class StreamingModel(Protocol):
    """The object that an adapter creates. One instance handles one video.

    Its methods may block, and are all called from the same thread.
    """

    def observe(self, t: float, jpeg: bytes, source: str) -> None:
        """Process an image with timestamp `t`. `source` is `stream`, `past`, `definition` or `demonstration`."""

    def decide(self, prompt: str) -> str:
        """Return the model's output for the current tick."""

    def reset(self) -> None:
        """Clear the model's context."""

    def close(self) -> None:
        """Release resources at the end of the video."""


class StreamingAdapter:
    """The class or function given by `name`, as `FILE.py:NAME` or `MODULE:NAME`."""

    def __init__(self, name: str) -> None:
        source, _, attribute = name.rpartition(":")
        self._package_name = Path(source).stem if source.endswith(".py") else source.partition(".")[0]
        self._read_paths: set[str] = set()
        self._written_paths: set[str] = set()
        _install_audit_hook()
        try:
            if source.endswith(".py"):
                sys.path.append(str(Path(source).parent))  # Allow imports of sibling modules, as for a script.
                factory = self.call_tracked(run_path, source)[attribute]
            else:
                factory = self.call_tracked(resolve_name, name)
        except Exception as error:
            raise InputError(
                f"The adapter {name!r} cannot be loaded: {error!r}. Give FILE.py:NAME or MODULE:NAME."
            ) from error
        if not callable(factory):
            raise InputError(f"The adapter {name!r} is not a class or a function. Give FILE.py:NAME or MODULE:NAME.")
        self.create_model: Callable[[], StreamingModel] = factory

    def call_tracked(self, function: Callable[..., T], *arguments: object) -> T:
        """Call `function`, and record the files that it opens."""
        token = _running_adapter.set(self)
        try:
            return function(*arguments)
        finally:
            _running_adapter.reset(token)

    def list_input_paths(self) -> set[str]:
        """Return the files that the adapter has read and not written, relative to the working directory."""
        return self._read_paths - self._written_paths

    def record_open(self, path: Path, flags: int) -> None:
        """Record that the adapter opens `path`, unless it belongs to the system or to another installed package."""
        if path.parent.name == "__pycache__":
            if path.suffix != ".pyc":
                return
            path = Path(source_from_cache(path))
        is_own_package = self._package_name in (path.stem, *path.parts)
        if not is_own_package and any(map(path.is_relative_to, _list_system_directories())):
            return
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written_paths.add(os.path.relpath(path))
        elif path.is_file():
            self._read_paths.add(os.path.relpath(path))


@cache
def _list_system_directories() -> list[str]:
    return ["/proc", "/sys", "/dev", sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]


@cache
def _install_audit_hook() -> None:
    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (adapter := _running_adapter.get()) and not isinstance(arguments[0], int):
            adapter.record_open(Path(os.fsdecode(arguments[0])).absolute(), arguments[2])

    _list_system_directories()  # Fill the cache first, because it can open files.
    sys.addaudithook(handle_event)
