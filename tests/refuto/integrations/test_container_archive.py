"""Tests of the commands that pack a container's directory, with this machine's shell and tar."""

import os
import subprocess
import tarfile
import threading

import pytest

from refuto.errors import JudgingError
from refuto.integrations.container_archive import ContainerArchive
from tests.support.file_trees import write_tree


def pack_directory(directory):
    """Return the exit status of the packing command, and the names of the archive's entries other than directories."""
    archive = ContainerArchive(str(directory))
    try:
        process = subprocess.run(["sh", "-c", archive.create_command], capture_output=True, text=True, check=False)
        archive.validate_result(process.returncode, process.stderr)
        with tarfile.open(archive.path) as tar:
            return process.returncode, {os.path.normpath(member.name) for member in tar if not member.isdir()}
    finally:
        subprocess.run(["sh", "-c", archive.delete_command], check=True)


def test_archive_omits_virtual_environments_and_packages(tmp_path):
    names = ["index.html", "env/config.js", "venv/pyvenv.cfg", "api/my env/pyvenv.cfg", "api/my env/lib/a.py"]
    directory = write_tree(tmp_path / "it's $(an) app", dict.fromkeys([*names, "node_modules/a.js"], ""))
    (directory / "venv/python").symlink_to("/usr/bin/python3")
    assert pack_directory(directory) == (0, {"index.html", "env/config.js"})


def test_missing_directory_gives_empty_archive(tmp_path):
    assert pack_directory(tmp_path / "absent") == (0, set())


@pytest.mark.slow
def test_file_that_changes_during_packing_is_accepted(tmp_path):
    write_tree(tmp_path, {"index.html": ""})
    (tmp_path / "server.log").write_bytes(os.urandom(10_000_000))
    stop_event = threading.Event()

    def append_to_log():
        with (tmp_path / "server.log").open("ab", buffering=0) as log:
            while not stop_event.wait(0.001):
                log.write(b"GET /\n")

    (writer := threading.Thread(target=append_to_log)).start()
    try:
        assert pack_directory(tmp_path) == (1, {"index.html", "server.log"})
    finally:
        stop_event.set()
        writer.join()


@pytest.mark.parametrize(
    ("exit_status", "output"),
    [
        (1, ""),
        (1, "tar: ./a: file changed as we read it\ntar: write error: No space left on device"),
        (2, "tar: ./a: file changed as we read it"),
        (127, "sh: tar: not found"),
    ],
)
def test_other_failure_raises_judging_error(exit_status, output):
    with pytest.raises(JudgingError, match="/app could not be read"):
        ContainerArchive("/app").validate_result(exit_status, output)
