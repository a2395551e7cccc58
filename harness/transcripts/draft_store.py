"""The output directory of a build: its tasks, and the record of each task's origin, validation and approval."""

import fcntl
import io
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import LiteralScalarString

from refuto.errors import InputError, NotFoundError
from refuto.evidence.file_tree import hash_files, list_files
from refuto.harness.task_validation import ValidationReport
from refuto.rubrics.drafting.criteria_drafter import freeze_rubric
from refuto.rubrics.loaders.config_loader import read_yaml
from refuto.rubrics.loaders.yaml_editor import edit_yaml
from refuto.rubrics.task_loader import load_task, parse_task
from refuto.schema.base_models import FrozenModel, compute_sha256
from refuto.schema.task import HistoryMessage
from refuto.utilities.atomic_write import write_file_atomically

TASK_FILE, RECORD_FILE, SCREENSHOT_FILE = "task.yaml", "review.json", "baseline.jpg"
WITHHELD_DIRECTORY = ".withheld"
"""Contains the tasks that are neither pending nor approved. Suites and rollouts skip names that start with a dot."""
_LOCK_FILE = ".drafts.lock"
_TASK_ID_PATTERN = re.compile(r"\w[\w.-]{0,199}")

DraftState = Literal["pending", "approved", "defective", "error", "rejected"]
"""`error` means that validation could not be completed."""


class ReviewDecision(FrozenModel):
    """A person's approval or rejection."""

    is_approved: bool
    reviewer: str
    note: str = ""
    created_at: datetime
    version: str
    """The version of the task that was reviewed."""


class DraftRecord(FrozenModel):
    """The content of `review.json`. It contains the agent's replies after the cutoff, so no solver may get it."""

    source: str
    turns: tuple[int, ...]
    """The numbers of the user turns that the request merges."""
    difficulty: int
    verifiability: int
    failure_signals: int
    redactions: dict[str, int]
    is_fully_searched: bool = True
    """Whether a model searched all of the text for private values."""
    messages: tuple[HistoryMessage, ...]
    """The redacted messages of `turns`."""
    validation: ValidationReport | None = None
    validated_version: str | None = None
    decision: ReviewDecision | None = None

    @property
    def score(self) -> int:
        return self.difficulty + self.verifiability + self.failure_signals

    @property
    def state(self) -> DraftState:
        if self.decision:
            return "approved" if self.decision.is_approved else "rejected"
        if self.validation is None or self.validation.is_valid:
            return "pending"
        return "defective" if self.validation.defects else "error"

    @property
    def is_withheld(self) -> bool:
        return self.state not in ("pending", "approved")


@dataclass(frozen=True)
class TaskDraft:
    """A built task."""

    directory: Path
    record: DraftRecord

    @classmethod
    def load(cls, directory: Path) -> "TaskDraft":
        try:
            return cls(directory, DraftRecord.model_validate_json((directory / RECORD_FILE).read_bytes()))
        except ValueError:
            raise InputError(f"{directory / RECORD_FILE} was not written by `refuto task build`.") from None

    @property
    def id(self) -> str:
        return self.directory.name

    def compute_version(self) -> str:
        """Return a hash of the task and its files, which neither freezing nor reformatting changes."""
        files = {name: path for name, path in list_files(self.directory).items() if "/" in name}
        task_json = parse_task(self.directory / TASK_FILE).model_dump_json(exclude={"frozen"}, exclude_defaults=True)
        return compute_sha256(task_json + hash_files(files))

    def update_record(self, **fields: object) -> "TaskDraft":
        record = self.record.model_copy(update=fields)
        write_file_atomically(self.directory / RECORD_FILE, record.model_dump_json(indent=2) + "\n")
        return TaskDraft(self.directory, record)


class DraftStore:
    """Reads and changes the tasks in `directory`. Several processes can use one directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def list_drafts(self) -> list[TaskDraft]:
        """Return all tasks, highest score first."""
        paths = [path for parent in self._list_parents() for path in parent.glob(f"[!.]*/{RECORD_FILE}")]
        return sorted((TaskDraft.load(path.parent) for path in paths), key=lambda item: (-item.record.score, item.id))

    def find_draft(self, task_id: str) -> TaskDraft | None:
        directories = [parent / task_id for parent in self._list_parents() if _TASK_ID_PATTERN.fullmatch(task_id)]
        return next((TaskDraft.load(path) for path in directories if (path / RECORD_FILE).is_file()), None)

    def get_draft(self, task_id: str) -> TaskDraft:
        if (draft := self.find_draft(task_id)) is None:
            raise NotFoundError(f"No built task has the id {task_id[:200]!r}.")
        return draft

    def add_draft(self, draft: TaskDraft) -> TaskDraft:
        """Move a complete task into the store."""
        with self._lock():
            return self._move_draft(draft)

    def record_validation(self, task_id: str, report: ValidationReport, version: str) -> TaskDraft:
        """Store the report on `version` of a task, and withhold or release the task accordingly."""
        with self._lock():
            draft = self.get_draft(task_id)
            return self._move_draft(draft.update_record(validation=report, validated_version=version))

    def edit_task(self, task_id: str, version: str, values: Mapping[str, object]) -> None:
        """Replace keys of the task's `task.yaml`.

        Raises:
            InputError: The task is approved, is no longer at `version`, or would be invalid.
        """
        with self._lock():
            draft = self._get_unchanged_draft(task_id, version)
            if draft.record.state == "approved":
                raise InputError("An approved task is frozen. Reject it before you edit it.")
            content = format_yaml({**read_yaml(draft.directory / TASK_FILE).data, **values})
            _check_task(content, draft.directory)
            write_file_atomically(draft.directory / TASK_FILE, content)
            self._move_draft(draft.update_record(decision=None))

    def record_decision(self, task_id: str, version: str, is_approved: bool, reviewer: str, note: str) -> None:
        """Approve and freeze a task, or reject it. Raise `InputError` if it is no longer at `version`."""
        with self._lock():
            draft = self._get_unchanged_draft(task_id, version)
            if is_approved:
                freeze_rubric(draft.directory / TASK_FILE)
            else:
                edit_yaml(draft.directory / TASK_FILE, lambda data: data.pop("frozen", None))
            decision = ReviewDecision(
                is_approved=is_approved, reviewer=reviewer, note=note, created_at=datetime.now(UTC), version=version
            )
            self._move_draft(draft.update_record(decision=decision))

    def _get_unchanged_draft(self, task_id: str, version: str) -> TaskDraft:
        if (draft := self.get_draft(task_id)).compute_version() != version:
            raise InputError("The task has changed since this page was loaded. Reload the page.")
        return draft

    def _move_draft(self, draft: TaskDraft) -> TaskDraft:
        parent = self.directory / WITHHELD_DIRECTORY if draft.record.is_withheld else self.directory
        parent.mkdir(exist_ok=True)
        return TaskDraft(draft.directory.rename(parent / draft.id), draft.record)

    def _list_parents(self) -> tuple[Path, Path]:
        return self.directory, self.directory / WITHHELD_DIRECTORY

    @contextmanager
    def _lock(self) -> Iterator[None]:
        with (self.directory / _LOCK_FILE).open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            yield


def find_store(task_directory: Path) -> DraftStore | None:
    """Return the store that has the task at the absolute path `task_directory`, if one does."""
    parent = task_directory.parent
    store = DraftStore(parent.parent if parent.name == WITHHELD_DIRECTORY else parent)
    return store if (store.directory / _LOCK_FILE).exists() and store.find_draft(task_directory.name) else None


def format_yaml(data: object) -> str:
    """Return `data` as YAML, with literal blocks for the texts of several lines that such a block can represent."""
    yaml, buffer = YAML(), io.StringIO()
    yaml.width = 1_000_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(_mark_literal_blocks(data), buffer)
    return buffer.getvalue()


def _mark_literal_blocks(data: object) -> object:
    if isinstance(data, dict):
        return {key: _mark_literal_blocks(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_mark_literal_blocks, data))
    is_block = isinstance(data, str) and "\n" in data and data == data.strip() and data.replace("\n", "").isprintable()
    return LiteralScalarString(str(data)) if is_block else data


def _check_task(content: str, task_directory: Path) -> None:
    """Raise `TaskError` unless `content` is a valid `task.yaml` for `task_directory`."""
    with tempfile.TemporaryDirectory(prefix="refuto-") as temporary_directory:
        directory = Path(temporary_directory)
        for path in filter(Path.is_dir, task_directory.iterdir()):
            (directory / path.name).symlink_to(path.absolute())
        try:
            load_task(write_file_atomically(directory / TASK_FILE, content))
        except InputError as error:
            raise InputError(re.sub(rf"{re.escape(str(directory / TASK_FILE))}(?::\d+)?: ", "", str(error))) from None
