"""AskStream as a task. Its submissions are outputs files."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field, field_validator

from refuto.errors import SubmissionError, TaskError
from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedVideo, read_annotations
from refuto.rubrics.benchmarks.askstream.ask_f1_metric import Decay
from refuto.rubrics.benchmarks.askstream.turn_state_machine import ProtocolRules
from refuto.rubrics.loaders.config_loader import read_yaml
from refuto.rubrics.tasks.task_file_lookup import find_task_file
from refuto.schema.base_models import InputModel, compute_sha256
from refuto.schema.task import RelativePath, StrippedText, Task

OUTPUTS_FILE = "outputs.jsonl"


class AskTaskConfig(Task, ProtocolRules):
    """A task as its `task.yaml` states it."""

    request: StrippedText = "Watch each stream, ask for what is missing at the right moment, then answer."
    asks: Annotated[list[RelativePath], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
    """Annotation files, or folders of them."""
    decay: Decay = "linear"
    """How credit falls over a window."""

    @field_validator("mode", "decay", mode="before")
    @classmethod
    def _normalize_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value


class StillImage(InputModel):
    """A picture that a judge is shown."""

    title: str
    file: RelativePath


class AskTask(AskTaskConfig):
    """The terms together with the annotations that they name."""

    kind: ClassVar[str] = "asks"

    videos: list[AnnotatedVideo] = Field(min_length=1)
    media: list[RelativePath] = Field(default_factory=list)
    """The videos and images that the judge may need."""
    stills: dict[str, list[StillImage]] | None = None
    """In place of `media`, just the pictures that one submission needs, by attempt. This keeps videos unarchived."""
    only: str | None = None
    """The one attempt to judge, when a rollout is waiting for its verdict."""

    def list_paths(self) -> list[str]:
        stills = [still.file for attempt_stills in (self.stills or {}).values() for still in attempt_stills]
        return list(dict.fromkeys([*super().list_paths(), *self.asks, *self.media, *stills]))

    def get_model_requirement(self) -> str | None:
        return "open-ended asks are judged by a model" if self.mode == "open-ended" else None

    def compute_rubric_hash(self) -> str:
        """Covers the rules and the annotations, but not where their files are kept."""
        included_fields = dict.fromkeys([*ProtocolRules.model_fields, "decay"], True)
        return compute_sha256(
            self.model_dump_json(
                include={**included_fields, "videos": True}, exclude={"videos": {"__all__": {"folder"}}}
            )
        )


def load_ask_task(task_directory: Path) -> AskTask:
    """Read a `task.yaml` that has the key `asks`."""
    file = find_task_file(task_directory)
    config = read_yaml(file).validate_as(AskTaskConfig)
    videos = (
        read_annotations([task_directory / path for path in config.asks], config.mode, task_directory).videos
        if config.asks
        else []
    )
    if not videos:
        raise TaskError(f"{file}: `asks` must name annotations with at least one video.")
    # A missing file matters only to the asks that need it, and some need none.
    media = [
        path
        for video in videos
        for path in video.iter_media_paths()
        if config.mode == "open-ended" and (task_directory / path).exists()
    ]
    files = [path for path in config.asks if (task_directory / path).is_file()]
    return AskTask(**{**dict(config), "asks": files}, videos=list(videos), media=media)


def find_outputs_file(submission: Path) -> Path:
    """The outputs in a submission's folder: `outputs.jsonl`, or else its only JSON Lines file."""
    files = [path for path in submission.iterdir() if path.is_file() and not path.name.startswith(".")]
    exact_matches = [path for path in files if path.name.lower() == OUTPUTS_FILE]
    candidates = exact_matches or [path for path in files if path.suffix.lower() == ".jsonl"]
    if len(candidates) != 1:
        raise SubmissionError(f"An AskStream submission needs one JSON Lines file, such as {OUTPUTS_FILE}.")
    return candidates[0]
