import os

import pytest

from refuto.errors import InputError
from refuto.utilities.atomic_write import write_file_atomically


def test_atomic_write_preserves_mode_and_symlink(tmp_path):
    target, link = write_file_atomically(tmp_path / "new/real", "old"), tmp_path / "link"
    target.chmod(0o600)
    link.symlink_to(target)
    write_file_atomically(link, "né\r\n")
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == ("né\r\n".encode(), 0o600)
    assert link.is_symlink() and list(target.parent.iterdir()) == [target]


def test_atomic_write_to_pipe_does_not_replace_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file_atomically(pipe, "through")
        assert reader.read() == b"through"


def test_atomic_write_to_unwritable_path_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="cannot be written"):
        write_file_atomically(tmp_path, "the path is a directory")
