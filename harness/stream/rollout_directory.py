"""The files beside a rollout's outputs that record its settings and its videos."""

import fcntl
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import ConfigDict, JsonValue, RootModel

from refuto.errors import InputError
from refuto.rubrics.benchmarks.askstream.annotations import AskMode
from refuto.rubrics.benchmarks.askstream.turn_state_machine import ProtocolRules
from refuto.rubrics.loaders.config_loader import read_json
from refuto.utilities.atomic_write import write_file_atomically

SETTINGS_FILE = "terms.json"
VIDEO_IDS_FILE = "videos.json"
CHECKPOINT_DIRECTORY = "journals"


class _StoredRules(ProtocolRules):
    model_config = ConfigDict(extra="ignore")

    mode: AskMode


@contextmanager
def lock_output_directory(directory: Path, config: Mapping[str, JsonValue]) -> Iterator[None]:
    """Lock a rollout's output `directory`, and store `config` in it on first use.

    Raises:
        InputError: `directory` is not writable, is locked by another process, or has a different stored `config`.
    """
    try:
        (directory / CHECKPOINT_DIRECTORY).mkdir(parents=True, exist_ok=True)
        file = (directory / SETTINGS_FILE).open("a+", encoding="utf-8")
    except OSError as error:
        raise InputError(f"{directory} cannot be written: {error.strerror}.") from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another rollout is writing to {directory}.") from None
        file.seek(0)
        if not (stored_config := file.read()):
            print(json.dumps(config, indent=2), file=file, flush=True)
        elif changed_keys := [name for name, value in config.items() if json.loads(stored_config).get(name) != value]:
            raise InputError(
                f"{directory} holds a rollout that differs in {', '.join(changed_keys)}. Name another --out."
            )
        yield


def write_video_ids(directory: Path, video_ids: Sequence[str]) -> None:
    write_file_atomically(directory / VIDEO_IDS_FILE, json.dumps(video_ids, indent=2) + "\n")


def read_video_ids(directory: Path) -> list[str] | None:
    """Return the ids of the videos that the outputs in `directory` cover, or None if no rollout recorded them."""
    if not ((directory / SETTINGS_FILE).is_file() and (path := directory / VIDEO_IDS_FILE).is_file()):
        return None
    return read_json(path).validate_as(RootModel[list[str]]).root


def resolve_rules(directory: Path, requested: Mapping[str, JsonValue]) -> ProtocolRules:
    """Return the rules of the rollout in `directory`. If there is none, return the defaults with `requested` applied.

    Raises:
        InputError: A field of `requested` contradicts the rollout's.
    """
    if not (path := directory / SETTINGS_FILE).is_file():
        return ProtocolRules.model_validate(requested)
    stored_fields = read_json(path).validate_as(_StoredRules).model_dump()
    for name, value in requested.items():
        if stored_fields[name] != value:
            raise InputError(
                f"{path} records that these outputs were produced with {name} {stored_fields[name]}, not {value}. "
                "Omit the option, or run a new rollout with it."
            )
    return ProtocolRules(**stored_fields)
