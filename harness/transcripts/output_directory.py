"""Prepares the output directory of a build, and writes its funnel."""

import fcntl
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from refuto.errors import InputError
from refuto.harness.transcripts.funnel import Funnel
from refuto.utilities.atomic_write import write_file_atomically
from refuto.utilities.ignored_names import is_file_manager_metadata

DROPS_FILE, FUNNEL_FILE = "dropped.jsonl", "funnel.json"
STAGING_PREFIX = ".staging-"
_LOCK_FILE = ".build.lock"


@contextmanager
def open_output_directory(directory: Path, report_problem: Callable[[str], None]) -> Iterator[Funnel]:
    """Lock `directory` for one build, and yield the build's funnel, which is saved on exit.

    Raises:
        InputError: `directory` has files of something else, or another build is using it.
    """
    if directory.exists() and not directory.is_dir():
        raise InputError(f"--out must be a directory, but {directory} is a file.")
    directory.mkdir(parents=True, exist_ok=True)
    names = {path.name for path in directory.glob("[!.]*") if not is_file_manager_metadata(path.name)}
    if names and DROPS_FILE not in names:
        raise InputError(f"{directory} is neither empty nor the output of an earlier build. Choose another --out.")
    with (directory / _LOCK_FILE).open("w") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another build is writing to {directory}.") from None
        for staging_directory in directory.glob(f"{STAGING_PREFIX}*"):
            shutil.rmtree(staging_directory)
        with (directory / DROPS_FILE).open("w", encoding="utf-8") as drops_file:
            yield (funnel := Funnel(drops_file, report_problem))
        write_file_atomically(directory / FUNNEL_FILE, json.dumps(funnel.to_json(), indent=2) + "\n")
