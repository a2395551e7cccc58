"""Reads the tables of Parquet files and SQLite databases as lines of text."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refuto.errors import ContentUnavailableError
from refuto.evidence.documents.parsed_document import (
    DocumentChunk,
    ParsedDocument,
    UnreadableFileError,
    group_lines,
    split_into_chunks,
    truncate_to_line,
)
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.utilities.text_formatting import format_count

MAX_TABLE_CHARACTERS = 20_000_000
"""The limit on the row text of one file. Each table gets an equal share of what the smaller tables leave."""

_SQLITE_SIGNATURE = b"SQLite format 3\0"
_BATCH_ROW_COUNT = 4096


class UnknownDatabaseError(ContentUnavailableError):
    """A `.db` file is not a SQLite database. It may be valid, because other programs use that suffix too."""


@dataclass(frozen=True)
class DataTable:
    """A table, with each row as one line whose values are separated by ` | `."""

    name: str
    """Empty in a Parquet file."""
    header: str
    lines: list[str]
    row_count: int
    """Greater than the length of `lines` if the rows exceed `MAX_TABLE_CHARACTERS`."""


@dataclass(frozen=True)
class DataFile:
    """The schema and the tables of a data file."""

    format_name: str
    schema: str
    tables: list[DataTable]

    def describe_unread_rows(self) -> list[str]:
        return [
            f"Only the first {len(table.lines):,} of {table.row_count:,} rows of {table.name or 'the table'} were "
            f"read, because of the limit of {MAX_TABLE_CHARACTERS:,} characters."
            for table in self.tables
            if len(table.lines) < table.row_count
        ]


def parse_data_file(path: Path, kind: str) -> DataFile:
    """Parse `path` as Parquet if `kind` is `parquet`, and otherwise as SQLite. Unread rows are validated too."""
    return _parse_parquet(path) if kind == "parquet" else _parse_sqlite(path, kind)


def list_log_files(path: Path) -> list[Path]:
    """Return the write-ahead log of the database `path`, if it has one. A worker needs it beside `path`."""
    log_path = path.with_name(f"{path.name}-wal")
    return [log_path] if os.path.isfile(log_path) and not log_path.is_symlink() else []  # noqa: PTH113 (long names)


def read_data_file(path: Path, kind: str, log_files: Sequence[Path] = ()) -> ParsedDocument:
    """Read `path`. `log_files` is only there to make `run_in_worker` copy the result of `list_log_files`."""
    data_file = parse_data_file(path, kind)
    chunks = list(split_into_chunks(data_file.schema, "schema lines"))
    sizes = []
    for table in data_file.tables:
        prefix = f"table {table.name!r}, " if table.name else ""
        sizes.append(f"{prefix}{format_count(table.row_count, 'row')}")
        chunks += [
            DocumentChunk(f"{prefix}rows {first}-{last}", f"{table.header}\n{text}")
            for first, last, text in group_lines(enumerate(table.lines, 1))
        ]
    summary = f"{data_file.format_name} with {truncate_to_line('; '.join(sizes), 2000) or 'no tables'}."
    return ParsedDocument(" ".join([summary, *data_file.describe_unread_rows()]), tuple(chunks))


def _format_row(values: Iterable[object]) -> str:
    texts = (
        "" if value is None else f"({len(value):,} bytes)" if isinstance(value, bytes) else str(value)
        for value in values
    )
    return " | ".join(texts).replace("\n", " ")


def _format_rows(rows: Iterable[Sequence[object]], max_characters: int) -> list[str]:
    """Format `rows` until their text reaches `max_characters`."""
    lines = []
    for row in rows:
        if max_characters <= 0:
            break
        lines.append(_format_row(row))
        max_characters -= len(lines[-1]) + 1
    return lines


def _parse_parquet(path: Path) -> DataFile:
    import pyarrow
    import pyarrow.parquet

    with translate_parse_errors("Parquet file"), path.open("rb") as source:
        try:
            parquet_file = pyarrow.parquet.ParquetFile(source, page_checksum_verification=True)
            batches = parquet_file.iter_batches(_BATCH_ROW_COUNT, use_threads=False)
            rows = (row for batch in batches for row in zip(*map(_convert_column, batch.columns), strict=True))
            lines = _format_rows(rows, MAX_TABLE_CHARACTERS)
            for _ in batches:  # Decoding detects corrupt pages.
                pass
        except pyarrow.ArrowNotImplementedError as error:
            raise ContentUnavailableError(f"The Parquet reader lacks a feature: {error}") from None
        schema = parquet_file.schema_arrow
    table = DataTable("", _format_row(schema.names), lines, parquet_file.metadata.num_rows)
    return DataFile("A Parquet file", "\n".join(f"{field.name}: {field.type}" for field in schema), [table])


def _convert_column(column: Any) -> list[object]:
    """Return the values of the Arrow array `column` as Python objects."""
    import pyarrow

    if pyarrow.types.is_timestamp(column.type) and column.type.unit == "ns":  # `datetime` has no nanoseconds.
        column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    elif pyarrow.types.is_float32(column.type):  # Widening would turn 0.1 into 0.10000000149011612.
        column = column.cast(pyarrow.string())
    try:
        return list(column.to_pylist())
    except (ValueError, OverflowError) as error:
        message = f"A Parquet column of type {column.type} cannot be converted to text: {error}"
        raise ContentUnavailableError(truncate_to_line(message)) from None


def _parse_sqlite(path: Path, kind: str) -> DataFile:
    with path.open("rb") as file:
        if file.read(len(_SQLITE_SIGNATURE)) != _SQLITE_SIGNATURE:
            if kind == "db":
                raise UnknownDatabaseError("The .db file is not a SQLite database, and Refuto reads no other kind.")
            raise UnreadableFileError("it does not begin as a SQLite database does")
    with translate_parse_errors("SQLite database"), _open_database(path) as connection:
        try:
            return _read_database(connection)
        except sqlite3.OperationalError as error:  # A missing extension or an I/O error. Corruption is a DatabaseError.
            raise ContentUnavailableError(truncate_to_line(f"SQLite cannot read the database: {error}.")) from None


@contextmanager
def _open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open `path` without writing to its directory. Transactions in its write-ahead log are included."""
    with tempfile.TemporaryDirectory(prefix="refuto-") as temp_directory:
        uri = f"{path.absolute().as_uri()}?immutable=1"
        for log_path in list_log_files(path):  # An immutable connection ignores the log.
            shutil.copyfile(log_path, Path(temp_directory, "database-wal"))
            uri = shutil.copyfile(path, Path(temp_directory, "database")).as_uri()
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            yield connection


def _read_database(connection: sqlite3.Connection) -> DataFile:
    """Read the schema and each table. Views are not run, because they are untrusted queries."""
    connection.execute("PRAGMA trusted_schema = OFF")
    if (problem := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise UnreadableFileError(f"it fails SQLite's integrity check ({truncate_to_line(problem, 160)})")
    entries = connection.execute(
        r"SELECT type, name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name"
    ).fetchall()
    quoted_names = {name: '"' + name.replace('"', '""') + '"' for kind, name, _ in entries if kind == "table"}
    row_counts = {
        name: connection.execute(f"SELECT count(*) FROM {quoted}").fetchone()[0]
        for name, quoted in quoted_names.items()
    }
    tables: dict[str, DataTable] = {}
    remaining_characters = MAX_TABLE_CHARACTERS
    for name in sorted(row_counts, key=row_counts.__getitem__):
        cursor = connection.execute(f"SELECT * FROM {quoted_names[name]}")
        header = _format_row(column[0] for column in cursor.description)
        lines = _format_rows(cursor, remaining_characters // (len(row_counts) - len(tables)))
        remaining_characters -= sum(map(len, lines))
        tables[name] = DataTable(name, header, lines, row_counts[name])
    schema = "\n".join(f"{sql};" for _, _, sql in entries)
    return DataFile("A SQLite database", schema, [tables[name] for name in quoted_names])
