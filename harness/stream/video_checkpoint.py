"""Checkpoints that let an interrupted AskStream rollout resume without repeating model calls."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from refuto.schema.model_call_log import ModelCallLog, Usage

T = TypeVar("T", str, bool)
FileHasher = Callable[[Path], str]
"""Returns the content hash of a file, or an empty string if it cannot be read."""

_INPUT_PREFIX = "input "


class VideoCheckpoint:
    """An append-only JSON Lines log of one video's model outputs and verdicts.

    If a file that `record_inputs` stored has changed, the log is treated as empty. Loading writes nothing.
    """

    def __init__(self, path: Path, hash_file: FileHasher, batch_id: str | None = None) -> None:
        self._path, self._hash_file, self._batch_id = path, hash_file, batch_id
        self.values: dict[str, Any] = {}
        self.usage = Usage()
        """The usage of the model under test, including calls made before a resume."""
        content = path.read_bytes() if path.exists() else b""
        self._valid_size = content.rfind(b"\n") + 1
        """The number of bytes that the next entry follows. A killed process can leave an incomplete line after them."""
        for line in content[: self._valid_size].splitlines():
            self._apply_entry(json.loads(line))
        if any(
            key.startswith(_INPUT_PREFIX) and hash_file(Path(key.removeprefix(_INPUT_PREFIX))) != content_hash
            for key, content_hash in self.values.items()
        ):
            self.values, self.usage, self._valid_size = {}, Usage(), 0

    async def get_or_compute(self, key: str, compute: Callable[[ModelCallLog], Awaitable[T]]) -> T:
        """Return the value stored under `key`. If there is none, call `compute` and store its result."""
        if key not in self.values:
            # Use one ModelCallLog per call: it retains every image sent, so a shared log would grow without bound.
            call_log = ModelCallLog(batch_id=self._batch_id)
            value = await compute(call_log)
            self.append_entry(key, value, Usage.sum_usages(exchange.usage for exchange in call_log.exchanges))
        return cast(T, self.values[key])

    async def record_inputs(self, paths: Iterable[str]) -> None:
        """Store the content hash of each file in `paths` that is not recorded yet."""
        for path in paths:
            if (key := _INPUT_PREFIX + path) not in self.values:
                self.append_entry(key, await asyncio.to_thread(self._hash_file, Path(path)))

    def append_entry(self, key: str, value: str | bool, usage: Usage | None = None) -> None:
        entry = {"key": key, "value": value, "usage": usage.model_dump(exclude_defaults=True) if usage else {}}
        with self._path.open("ab") as file:
            file.truncate(self._valid_size)
            self._valid_size += file.write(json.dumps(entry).encode() + b"\n")
        self._apply_entry(entry)

    def _apply_entry(self, entry: Mapping[str, Any]) -> None:
        self.values[entry["key"]] = entry["value"]
        if entry["usage"]:
            self.usage = Usage.sum_usages([self.usage, Usage(**entry["usage"])])
