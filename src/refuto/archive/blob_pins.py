"""Pins, which keep a blob from being deleted between its write and the commit of the row that references it.

A writer pins a hash before it checks whether the blob exists. A deleter checks the pins and deletes the blobs under
an exclusive lock, which pinning waits for. A released pin keeps its release time, because the reference that replaced
it may be newer than the deleter's list of references.
"""

import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from sqlalchemy import Connection, Engine, select

from refuto.archive.database import get_database_time, lock_name
from refuto.archive.run_tables import blob_pins
from refuto.errors import ArchiveError

PIN_LIFETIME_SECONDS = 14 * 24 * 3600
"""The time after which the pins of a killed process expire. It exceeds the duration of any command."""
RELEASED_PIN_RETENTION_SECONDS = 24 * 3600
"""Also the limit on the duration of one search for unreferenced blobs."""
_LOCK_NAME = "blob pins"


@dataclass
class PinHolder:
    """An upload, the archiving of one run, or a whole command."""

    id: str = field(default_factory=lambda: secrets.token_hex(12))
    pinned_hashes: set[str] = field(default_factory=set)
    created_hashes: set[str] = field(default_factory=set)
    """The blobs that did not exist until this holder wrote them."""
    start_time: float | None = None
    """The database's time before the first pin."""


class BlobPins:
    """The pins of one process. Outside `use_holder`, they belong to `default_holder`."""

    def __init__(self, database: Engine) -> None:
        self._database = database
        self.default_holder = PinHolder()
        self._current_holder: ContextVar[PinHolder] = ContextVar("pin_holder")

    @property
    def current_holder(self) -> PinHolder:
        return self._current_holder.get(self.default_holder)

    @contextmanager
    def use_holder(self) -> Iterator[PinHolder]:
        """Give the pins of the block to a new holder, also those of its `asyncio` tasks and `to_thread` calls."""
        token = self._current_holder.set(PinHolder())
        try:
            yield self.current_holder
        finally:
            self._current_holder.reset(token)

    def pin_blobs(self, hashes: Collection[str]) -> None:
        holder = self.current_holder
        if not (new_hashes := set(hashes) - holder.pinned_hashes):
            return
        with self._database.begin() as connection:
            lock_name(connection, _LOCK_NAME, is_shared=True)
            now = connection.execute(select(get_database_time(connection))).scalar_one()
            values = {"holder": holder.id, "expires": now + PIN_LIFETIME_SECONDS}
            connection.execute(blob_pins.insert(), [{"sha256": sha256, **values} for sha256 in new_hashes])
        holder.start_time = holder.start_time or now
        holder.pinned_hashes |= new_hashes

    def release_pins(self, holder: PinHolder) -> None:
        """Release the pins of `holder`, whose references must have been committed."""
        if holder.pinned_hashes:
            with self._database.begin() as connection:
                now = get_database_time(connection)
                connection.execute(blob_pins.update().filter_by(holder=holder.id).values(expires=now))
                delete_expired_pins(connection)
            holder.pinned_hashes.clear()

    def delete_pins(self, holder: PinHolder) -> None:
        """Delete the pins of `holder`, which committed no reference."""
        with self._database.begin() as connection:
            connection.execute(blob_pins.delete().filter_by(holder=holder.id))
        holder.pinned_hashes.clear()

    @contextmanager
    def lock_unpinned(self, hashes: Collection[str], since: float) -> Iterator[set[str]]:
        """Yield the `hashes` that had no pin at any time after `since`. No blob can be pinned during the block."""
        with self._database.begin() as connection:
            lock_name(connection, _LOCK_NAME)
            if connection.scalar(select(get_database_time(connection) > since + RELEASED_PIN_RETENTION_SECONDS)):
                raise ArchiveError("The search for unreferenced blobs took more than a day. Start it again.")
            query = select(blob_pins.c.sha256).where(blob_pins.c.sha256.in_(hashes), blob_pins.c.expires >= since)
            yield set(hashes).difference(connection.scalars(query))


def delete_expired_pins(connection: Connection) -> None:
    # A subquery is evaluated once, so the index is used although the time function is volatile.
    cutoff = select(get_database_time(connection) - RELEASED_PIN_RETENTION_SECONDS).scalar_subquery()
    connection.execute(blob_pins.delete().where(blob_pins.c.expires < cutoff))
