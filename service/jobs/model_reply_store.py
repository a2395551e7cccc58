"""Caches model replies in the database, so that a job that moves to another worker repeats no paid call."""

import asyncio

from sqlalchemy import Engine, select

from refuto.archive.database import build_insert
from refuto.archive.service_tables import model_replies
from refuto.service.sql_helpers import retry_on_database_error


class DatabaseReplyStore:
    """Stores replies as bytes, because PostgreSQL text cannot hold null characters or lone surrogates."""

    def __init__(self, database: Engine) -> None:
        self._database = database

    async def get(self, key: str) -> str | None:
        reply = await asyncio.to_thread(self._read_reply, key)
        return None if reply is None else reply.decode(errors="surrogatepass")

    async def put(self, key: str, reply: str) -> None:
        await asyncio.to_thread(self._write_reply, key, reply.encode(errors="surrogatepass"))

    @retry_on_database_error
    def _read_reply(self, key: str) -> bytes | None:
        with self._database.connect() as connection:
            reply: bytes | None = connection.scalar(select(model_replies.c.reply).where(model_replies.c.key == key))
        return reply

    @retry_on_database_error
    def _write_reply(self, key: str, reply: bytes) -> None:
        with self._database.begin() as connection:
            statement = build_insert(connection, model_replies).values(key=key, reply=reply)
            connection.execute(statement.on_conflict_do_update(index_elements=["key"], set_={"reply": reply}))
