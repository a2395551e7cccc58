import datetime
import decimal
import random
import shutil
import sqlite3
from contextlib import closing

import pyarrow
import pytest
from pyarrow import parquet

from refuto.evidence.documents import data_table_reader
from refuto.evidence.documents.data_table_reader import parse_data_file, read_data_file
from refuto.evidence.documents.parsed_document import UnreadableFileError
from refuto.rubrics.checks.checklist_parser import Check
from refuto.rubrics.checks.checklist_runner import run_checks
from refuto.rubrics.checks.path_resolution import DirectoryLayout
from tests.support.document_builders import write_database, write_file


def test_parquet_values_are_read_as_written(tmp_path):
    columns = {
        "name": ["Café", None],
        "rate": pyarrow.array([0.1, 2], pyarrow.float32()),
        "price": [decimal.Decimal("1204.50"), None],
        "day": [datetime.date(2027, 4, 6), None],
        "time": pyarrow.array([1_000_000_001, None], pyarrow.timestamp("ns")),
        "tags": [["a", "b"], []],
        "image": [b"\0\1", None],
    }
    parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    document = read_data_file(tmp_path / "a.parquet", "parquet")
    assert document.summary == "A Parquet file with 2 rows."
    assert "price: decimal128(6, 2)" in document.chunks[0].text
    assert document.chunks[1].text.split("\n") == [
        "name | rate | price | day | time | tags | image",
        "Café | 0.1 | 1204.50 | 2027-04-06 | 1970-01-01 00:00:01 | ['a', 'b'] | (2 bytes)",
        " | 2 |  |  |  | [] | ",
    ]


def test_sqlite_tables_are_read_and_views_are_not_run(tmp_path):
    script = """
        CREATE TABLE "odd "" name"(id INTEGER PRIMARY KEY AUTOINCREMENT, city TEXT);
        INSERT INTO "odd "" name"(city) VALUES ('华北');
        CREATE VIEW endless AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n;
    """
    path = write_database(tmp_path / "a?b#.sqlite", script)
    schema, rows = read_data_file(path, "sqlite").chunks
    assert "CREATE VIEW endless" in schema.text
    assert (rows.location, rows.text) == ("table 'odd \" name', rows 1-1", "id | city\n1 | 华北")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.sandbox
async def test_sqlite_transactions_in_write_ahead_log_are_read(read_document, resources, tmp_path):
    with closing(sqlite3.connect(tmp_path / "open.db")) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t(n); INSERT INTO t VALUES (7);")
        for suffix in ("db", "db-wal"):
            shutil.copyfile(tmp_path / f"open.{suffix}", tmp_path / f"a.{suffix}")
    assert (await read_document(tmp_path / "a.db")).chunks[-1].text == "n\n7"
    check = Check(id="it", type="contain", path="a.db", args={"keywords": [7]})
    assert (await run_checks([check], DirectoryLayout.from_root(tmp_path), resources))[0].passed


def test_rows_past_character_limit_are_reported_and_small_tables_stay_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(data_table_reader, "MAX_TABLE_CHARACTERS", 100)
    values = ", ".join(f"({number})" for number in range(1000, 2000))
    script = f"CREATE TABLE a(n); INSERT INTO a VALUES {values}; CREATE TABLE b(n); INSERT INTO b VALUES (1);"
    data_file = parse_data_file(write_database(tmp_path / "a.db", script), "db")
    assert [(len(table.lines), table.row_count) for table in data_file.tables] == [(20, 1000), (1, 1)]
    (message,) = data_file.describe_unread_rows()
    assert "first 20 of 1,000 rows of a" in message


@pytest.mark.parametrize("kind", ["parquet", "sqlite"])
def test_truncated_file_is_unreadable(tmp_path, kind):
    path = tmp_path / "whole"
    if kind == "parquet":
        parquet.write_table(pyarrow.table({"n": list(range(3000))}), path)
    else:
        write_database(path, f"CREATE TABLE t(n); INSERT INTO t VALUES {', '.join(['(123456)'] * 3000)};")
    content = path.read_bytes()
    for length in (0, 1, *random.Random(0).sample(range(len(content) - 4096), 20)):
        with pytest.raises(UnreadableFileError):
            parse_data_file(write_file(tmp_path / "truncated", content[:length]), kind)
