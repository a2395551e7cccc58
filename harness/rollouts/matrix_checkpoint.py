"""Persists a matrix's progress in the store, so that an interrupted matrix resumes without repeating paid work."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from refuto.errors import InputError
from refuto.harness.rollouts.matrix_planning import RolloutSpec
from refuto.harness.rollouts.rollout_execution import RolloutResult
from refuto.utilities.atomic_write import write_file_atomically

_RESULTS_PATH = "rollouts/made"


def read_saved_results(store_directory: Path) -> list[str]:
    """Return the JSON of every saved rollout result. The blobs that it references may have no run yet."""
    paths = (store_directory / _RESULTS_PATH).glob("[!.]*")
    return [path.read_text(encoding="utf-8") for path in paths]


class MatrixCheckpoint:
    """Stores rollout results by rollout key, shared by all matrices, and batch and job ids by `matrix_key`."""

    def __init__(self, store_directory: Path, matrix_key: str) -> None:
        self._results_directory = store_directory / _RESULTS_PATH
        self._matrix_directory = store_directory / "rollouts" / "matrices" / matrix_key
        self.scratch_directory = (self._matrix_directory / "scratch").absolute()
        """The parent of the rollouts' working directories."""

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the matrix and clear `scratch_directory`. Raise InputError if another process holds the lock."""
        for directory in (self._results_directory, self._matrix_directory):
            directory.mkdir(parents=True, exist_ok=True)
        with (self._matrix_directory / "lock").open("w") as lock_file:
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError("This matrix is already running in another process.") from None
            shutil.rmtree(self.scratch_directory, ignore_errors=True)
            self.scratch_directory.mkdir(exist_ok=True)
            yield

    def load_result(self, spec: RolloutSpec) -> RolloutResult | None:
        return self._read_result(spec.key) or self._migrate_result(spec)

    def save_result(self, rollout_key: str, result: RolloutResult) -> None:
        write_file_atomically(self._results_directory / rollout_key, result.model_dump_json())

    def load_id(self, name: str) -> str | None:
        path = self._matrix_directory / name
        return path.read_text(encoding="utf-8") if path.exists() else None

    def save_id(self, name: str, value: str) -> str:
        write_file_atomically(self._matrix_directory / name, value)
        return value

    def _read_result(self, rollout_key: str) -> RolloutResult | None:
        path = self._results_directory / rollout_key
        return RolloutResult.model_validate_json(path.read_bytes()) if path.exists() else None

    def _migrate_result(self, spec: RolloutSpec) -> RolloutResult | None:
        """Copy a result of release 0.1.0 to `spec.key`, if no mounted file has changed since its rollout started."""
        previous_key, mounted_inputs = spec.key_without_mounted_inputs, spec.installation.mounted_inputs
        if not (mounted_inputs and (result := self._read_result(previous_key))):
            return None
        start_time = (self._results_directory / previous_key).stat().st_mtime - result.rollout.seconds
        if mounted_inputs.last_change_time >= start_time:
            return None
        self.save_result(spec.key, result)
        return result
