"""The cache of valid replies, so that no request is paid for twice."""

import logging
import sqlite3
from functools import cached_property
from pathlib import Path
from typing import Protocol

import diskcache

log = logging.getLogger(__name__)

_CACHE_ERRORS = (sqlite3.Error, OSError, diskcache.Timeout)


class ReplyStore(Protocol):
    """Keeps the text of valid replies. A key is the SHA-256, in hex, of everything in the request."""

    async def get(self, key: str) -> str | None: ...

    async def put(self, key: str, reply: str) -> None:
        """Keep a reply, in place of any that the key already has."""


class _TextDisk(diskcache.Disk):  # type: ignore[misc]
    """Keeps text in the database and reads nothing else. Even JSONDisk unpickles a row that is marked as a pickle."""

    def store(self, value: str, read: bool, key: object = None) -> tuple[int, int, None, str]:
        return 0, diskcache.core.MODE_RAW, None, value

    def fetch(self, mode: int, filename: str | None, value: object, read: bool) -> str | None:
        return value if mode == diskcache.core.MODE_RAW and isinstance(value, str) else None

    def get(self, key: object, raw: bool) -> object:
        return key


class DiskReplyStore:
    """Replies in a folder that processes can share. A broken cache costs calls, never a run.

    It runs on the event loop, because a read or a write takes less time than handing it to a thread.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    @cached_property
    def _cache(self) -> diskcache.Cache:
        return diskcache.Cache(self._directory, timeout=5, disk=_TextDisk, eviction_policy="none", cull_limit=0)

    async def get(self, key: str) -> str | None:
        try:
            reply: str | None = self._cache.get(key)
        except _CACHE_ERRORS:
            return None
        return reply

    async def put(self, key: str, reply: str) -> None:
        try:
            self._cache.set(key, reply)
        except _CACHE_ERRORS as error:
            log.warning("A reply could not be cached in %s, which is safe to delete: %s", self._directory, error)

    def close(self) -> None:
        if "_cache" in self.__dict__:
            self._cache.close()
