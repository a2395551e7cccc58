"""Fills an archive's database with many runs, for benchmarks. It also works on the schema of an earlier release."""

import random

from sqlalchemy import MetaData, String, func, select

from refuto.archive import RunRow
from tests.support.run_factory import make_run

BLOCK_SIZE = 1000


def format_run_id(number):
    return f"block{number // BLOCK_SIZE:04d}-{number % BLOCK_SIZE:03d}"


def populate_database(database, run_count):
    """Insert `run_count` runs of ten criteria, from 50 tasks, 20 agents and 10 owners, in batches of 100.

    One run in 20 has an error, and one in 10 has a review item. The first block of runs is copied in the database.
    """
    rows_by_table = _build_first_block()
    metadata = MetaData()
    metadata.reflect(database)
    for table in metadata.sorted_tables:
        if rows := rows_by_table.get(table.name):
            columns = [column for column in table.c if column.name in rows[0]]
            key = table.c.run if "run" in table.c else table.c.id
            with database.begin() as connection:
                connection.execute(
                    table.insert(), [{column.name: row[column.name] for column in columns} for row in rows]
                )
                for block_index in range(1, run_count // BLOCK_SIZE):
                    values = [
                        func.replace(column, "block0000", f"block{block_index:04d}")
                        if isinstance(column.type, String)
                        else column
                        for column in columns
                    ]
                    source = select(*values).where(key < "block0001")
                    connection.execute(table.insert().from_select(columns, source))
    if database.dialect.name == "postgresql":
        with database.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")  # Autovacuum would have done this in production.


def _build_first_block():
    generator = random.Random(0)
    rows = {"runs": [], "run_facets": [], "review_items": [], "batches": []}
    for number in range(BLOCK_SIZE):
        run_id, batch_id = format_run_id(number), f"block0000-batch{number // 100}"
        owner, task = f"owner-{number // 100}", f"task-{number % 50}"
        verdicts = "".join(generator.choices("PPPHF", k=9)) + ("P" if number % 20 else "E")
        labels = {"agent": f"agent-{generator.randrange(20)}", "model": f"model-{generator.randrange(5)}"}
        run = make_run(task, verdicts, owner=owner, batch=batch_id, **labels)
        row = RunRow.from_run(run).model_copy(update={"id": run_id, "submission_id": run_id})
        rows["runs"].append({**row.model_dump(), "record": run.model_dump_json().replace(run.id, run_id)})
        rows["run_facets"] += row.build_facet_rows()
        if number % 10 == 1:
            item = {"criterion": "c5", "text": "It holds.", "reasons": ["overturned"], "state": "open"}
            rows["review_items"].append(
                {**item, "run": run_id, "submission_id": run_id, "task": task, "required_reviews": 1}
            )
        if number % 100 == 0:
            rows["batches"].append({"id": batch_id, "owner": owner, "created_at": 0, "spent_usd": 0, "unpriced": False})
    return rows
