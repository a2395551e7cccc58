"""API tokens and the browser sessions created from them. Only their hashes are stored."""

import hmac
import secrets
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, Engine, Select, bindparam, select

from refuto.api import UserRole
from refuto.archive.database import build_insert, create_reader, get_database_time
from refuto.archive.service_tables import service_secret, sessions, tokens
from refuto.errors import InputError, NotFoundError
from refuto.schema.base_models import compute_sha256
from refuto.schema.task import Name

SESSION_LIFETIME_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Caller:
    """The identity that a token authenticates."""

    id: str
    """The token's id, which is not secret."""
    name: str
    """Recorded as the owner of runs and the reviewer of labels. Tokens may share a name, which allows rotation."""
    role: UserRole

    @property
    def is_staff(self) -> bool:
        return self.role != "submitter"

    def can_access(self, owner: str | None) -> bool:
        return self.is_staff or owner == self.name


_CALLER_QUERY = select(tokens.c.id, tokens.c.name, tokens.c.role)
_TOKEN_QUERY = _CALLER_QUERY.where(tokens.c.hash == bindparam("hash"))


class AuthTokenStore:
    """Stores tokens and sessions. Both are 256 random bits, so a fast hash (SHA-256) is sufficient."""

    def __init__(self, database: Engine) -> None:
        self._database = database
        self._reader = create_reader(database)
        # Every request runs one of these queries, and building it costs more than running it.
        self._session_query = _CALLER_QUERY.join(sessions, sessions.c.token == tokens.c.id).where(
            sessions.c.hash == bindparam("hash"), sessions.c.expires > get_database_time(database)
        )

    def create_token(self, name: str, role: UserRole) -> str:
        try:
            name = TypeAdapter(Name).validate_python(name)
        except ValidationError:
            raise InputError("The token's name must be a single line of 1 to 200 characters.") from None
        with self._database.begin() as connection:
            return _insert_token(connection, name, role)

    def initialize_credentials(self) -> str | None:
        """Create the service's secret if it is missing.

        Returns:
            A new admin token on the first start, unless an admin token already exists. Otherwise None.
        """
        with self._database.begin() as connection:
            statement = (
                build_insert(connection, service_secret)
                .values(id=1, value=secrets.token_hex(32))
                .on_conflict_do_nothing()
            )
            is_first_start = connection.scalar(statement.returning(service_secret.c.id))
            if is_first_start and not connection.scalar(_CALLER_QUERY.where(tokens.c.role == "admin")):
                return _insert_token(connection, "admin", "admin")
        return None

    def get_secret(self) -> str:
        with self._database.connect() as connection:
            return str(connection.execute(select(service_secret.c.value)).scalar_one())

    def list_callers(self) -> list[Caller]:
        with self._database.connect() as connection:
            return [Caller(*row) for row in connection.execute(_CALLER_QUERY.order_by(tokens.c.name))]

    def revoke_tokens(self, id_or_name: str) -> int:
        """Delete the tokens whose id or name is `id_or_name`, with their sessions, and return the token count."""
        with self._database.begin() as connection:
            condition = (tokens.c.id == id_or_name) | (tokens.c.name == id_or_name)
            if not (revoked_count := connection.execute(tokens.delete().where(condition)).rowcount):
                raise NotFoundError(f"No token has the id or name {id_or_name!r}. `refuto token list` shows them.")
        return revoked_count

    def find_caller_by_token(self, token: str) -> Caller | None:
        return self._find_caller(_TOKEN_QUERY, token)

    def find_caller_by_session(self, session: str) -> Caller | None:
        return self._find_caller(self._session_query, session)

    def _find_caller(self, query: Select[Any, Any, Any], secret: str) -> Caller | None:
        with self._reader.connect() as connection:
            row = connection.execute(query, {"hash": compute_sha256(secret)}).first()
        return Caller(*row) if row else None

    def create_session(self, caller: Caller) -> str:
        session = secrets.token_urlsafe(32)
        with self._database.begin() as connection:
            connection.execute(sessions.delete().where(sessions.c.expires < get_database_time(connection)))
            expires = get_database_time(connection) + SESSION_LIFETIME_SECONDS
            connection.execute(sessions.insert().values(hash=compute_sha256(session), token=caller.id, expires=expires))
        return session

    def delete_session(self, session: str) -> None:
        with self._database.begin() as connection:
            connection.execute(sessions.delete().where(sessions.c.hash == compute_sha256(session)))


def derive_key(secret: str, purpose: str) -> str:
    """Derive a key that reveals neither `secret` nor the key for any other `purpose`."""
    return hmac.digest(secret.encode(), purpose.encode(), "sha256").hex()


def _insert_token(connection: Connection, name: str, role: UserRole) -> str:
    token = f"rft_{secrets.token_urlsafe(32)}"
    connection.execute(
        tokens.insert().values(id=secrets.token_hex(6), hash=compute_sha256(token), name=name, role=role)
    )
    return token
