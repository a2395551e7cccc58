"""The task and criterion fields that all subjects share."""

from pathlib import PurePosixPath
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field, StringConstraints

from refuto.schema.base_models import InputModel, compute_sha256
from refuto.schema.evidence import ClaimKind
from refuto.utilities.path_containment import is_contained_relative_path


def _validate_relative_path(path: str) -> str:
    posix_path = PurePosixPath(path.replace("\\", "/"))
    if not posix_path.parts or not is_contained_relative_path(path):
        raise ValueError("must be a relative path that stays inside its folder")
    return str(posix_path)


RelativePath = Annotated[str, AfterValidator(_validate_relative_path)]
Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]+$")
]
StrippedText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Criterion(InputModel):
    """One requirement on which a submission is graded."""

    id: Name
    """Unique among the criteria of a run."""
    text: StrippedText
    """The requirement. Never contains submitted text."""
    claim: ClaimKind | None = None
    """The kind of claim, which determines the evidence that can support it. If omitted, the judge decides."""
    weight: float = Field(default=1.0, gt=0)
    """The weight relative to the other criteria of the same group."""
    levels: dict[str, str] = Field(default_factory=dict)
    """The description of each grade, for scales that define them."""
    group: str | None = None
    """The artifact path or video id that the criterion applies to, if a run judges several."""


class HistoryMessage(InputModel):
    """One message of the conversation before the request."""

    role: str
    content: str


class Task(InputModel):
    """A request and the fixed rubric against which submissions are judged. Each subject has a subclass."""

    kind: ClassVar[str]
    """The name of the subject that judges this task type."""
    strips_root_directory: ClassVar[bool] = True
    """Whether to strip a single top-level directory that contains the whole submission."""

    id: Name
    """Identifies the task in results."""
    request: StrippedText
    """The request that the agent receives."""
    attachments: list[RelativePath] = Field(default_factory=list)
    """The images, audio, video and documents that accompany the request."""
    history: list[HistoryMessage] = Field(default_factory=list)
    """The earlier conversation."""
    tags: list[str] = Field(default_factory=list)
    """Labels by which comparisons can be grouped."""
    frozen: str | None = None
    """The rubric hash, written by `refuto rubric freeze`. The task is rejected if its rubric no longer matches."""

    def list_paths(self) -> list[str]:
        """Return the relative paths that the task references. Only these are archived from the task's directory."""
        return list(self.attachments)

    def get_workspace(self) -> str | None:
        """Return the relative path of the agent's initial working directory, or None."""
        return None

    def list_target_paths(self) -> list[str]:
        """Return the paths that a submission is expected to contain. Empty if it can contain any files."""
        return []

    def list_commands(self) -> list[str]:
        """Return the commands that Refuto executes for this task."""
        return []

    def get_model_requirement(self) -> str | None:
        """Return the reason that judging requires a model, or None if it does not."""
        return None

    def compute_rubric_hash(self) -> str:
        """Return the hash of the subclass's fields, excluding those with default values."""
        return compute_sha256(self.model_dump_json(exclude=set(Task.model_fields), exclude_defaults=True))
