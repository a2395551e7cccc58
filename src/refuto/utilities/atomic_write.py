"""Writing a file for the user."""

import secrets
import shutil
from pathlib import Path

from refuto.errors import InputError


def write_file_atomically(path: Path, content: str | bytes) -> Path:
    """Write all of a file or none of it, whenever the process is killed. Returns its absolute path."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            path.write_bytes(data)
        else:
            _replace_file(path.resolve(), data)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    return path.absolute()


def _replace_file(target: Path, data: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.new")
    try:
        temporary_path.write_bytes(data)
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
