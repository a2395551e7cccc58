"""Access to the store and the pinned values that release 0.1.0 wrote. See README.md."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from typer.testing import CliRunner

from refuto.service.cli import build_app

DATA_DIRECTORY = Path(__file__).parent / "data"


def load_pin(name):
    """Return the content of `data/<name>.json`."""
    return json.loads((DATA_DIRECTORY / f"{name}.json").read_text(encoding="utf-8"))


MANIFEST = load_pin("manifest")
RUN_IDS = MANIFEST["runs"]


def read_stored_record(project_directory, run_name):
    """Return a run's JSON record from SQLite, without passing it through the code under test."""
    with closing(sqlite3.connect(project_directory / "store/refuto.db")) as connection:
        (record,) = connection.execute("SELECT record FROM runs WHERE id = ?", [RUN_IDS[run_name]]).fetchone()
    return json.loads(record)


def invoke_command(*arguments, exit_code=0):
    """Run a `refuto` command in this process, assert its `exit_code`, and return its standard output as bytes."""
    result = CliRunner().invoke(build_app(arguments[0]), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.stdout_bytes


def parse_json_lines(content):
    return [json.loads(line) for line in content.splitlines()]


def find_differences(expected, actual, key_path="$"):
    """List each value of `expected` that `actual` lacks or changes.

    Objects in `actual` may have additional keys. Arrays must have the same length and order.
    """
    if isinstance(expected, dict) and isinstance(actual, dict):
        differences = []
        for key, value in expected.items():
            if key in actual:
                differences += find_differences(value, actual[key], f"{key_path}.{key}")
            else:
                differences.append(f"{key_path}.{key} is missing")
        return differences
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return [
            difference
            for index, (expected_item, actual_item) in enumerate(zip(expected, actual, strict=True))
            for difference in find_differences(expected_item, actual_item, f"{key_path}[{index}]")
        ]
    if type(expected) is type(actual) and expected == actual:
        return []
    return [f"{key_path} is {actual!r}, expected {expected!r}"]
