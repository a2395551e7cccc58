"""A task about delivered files."""

from collections import Counter
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from refuto.errors import TaskError
from refuto.rubrics.checks.checklist_parser import Check, read_checks
from refuto.rubrics.checks.path_resolution import OUTPUTS_DIRECTORY, ConfinedPath
from refuto.rubrics.loaders.config_loader import ConfigDocument, expand_criteria
from refuto.rubrics.scoring.file_task_scores import DEFAULT_WEIGHTS, ScoreWeights
from refuto.schema.base_models import InputModel
from refuto.schema.grading_scales import LEVEL_SCALE
from refuto.schema.task import Criterion, Name, RelativePath, StrippedText, Task
from refuto.utilities.path_containment import resolves_inside

DEFAULT_LEVELS = {
    "0": "Absent, or wrong throughout.",
    "1": "Attempted, but mostly wrong or missing.",
    "2": "Partly met, with a gap or error that matters.",
    "3": "Met, with small flaws that do not change its use.",
    "4": "Fully met.",
}


class RubricCriterion(InputModel):
    """One thing that an artifact is graded on, from 0 to 4."""

    id: Name
    """By default, c1, c2 and so on."""
    text: StrippedText
    weight: float = Field(default=1.0, gt=0, le=1e9)
    """Its share within the artifact. Weights are divided by their sum."""
    levels: dict[str, StrippedText] = Field(default_factory=lambda: dict(DEFAULT_LEVELS))
    """What each of the five grades means."""

    @field_validator("levels", mode="before")
    @classmethod
    def _normalize_levels(cls, levels: object) -> object:
        mapping = dict(enumerate(levels)) if isinstance(levels, list) else levels
        if not isinstance(mapping, dict) or sorted(map(str, mapping)) != list(LEVEL_SCALE.points):
            raise ValueError("give the five levels 0, 1, 2, 3 and 4")
        return dict(sorted((str(level), description) for level, description in mapping.items()))


class Artifact(InputModel):
    """A file or folder that the submission must deliver."""

    path: ConfinedPath
    criteria: Annotated[list[RubricCriterion], BeforeValidator(expand_criteria)] = Field(default_factory=list)
    """Without any, the artifact is not judged. `refuto rubric draft` writes some."""

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_path(cls, data: object) -> object:
        return {"path": data} if isinstance(data, str) else data

    @field_validator("criteria")
    @classmethod
    def _validate_unique_ids(cls, criteria: list[RubricCriterion]) -> list[RubricCriterion]:
        _reject_duplicates("criterion id", [criterion.id for criterion in criteria])
        return criteria

    @property
    def name(self) -> str:
        return self.path.removeprefix(f"{OUTPUTS_DIRECTORY}/")


Checks = Annotated[list[Check], BeforeValidator(lambda checks: checks, json_schema_input_type=list[Check] | str)]
"""The loader reads a path, and puts the checks of that file in its place."""


class FileTask(Task):
    """A request for files, with a checklist, rubrics, or both."""

    kind: ClassVar[str] = "files"
    strips_root_directory: ClassVar[bool] = False

    checks: Checks = Field(default_factory=list)
    """Deterministic checks. In task.yaml, also the path of a checks.yaml."""
    references: list[RelativePath] = Field(default_factory=list)
    """Files and folders that the judge may check facts against. The agent is not given them."""
    artifacts: list[Artifact] = Field(default_factory=list)
    weights: ScoreWeights = DEFAULT_WEIGHTS
    workspace_seed: RelativePath | None = Field(default=None, alias="workspace")
    """The folder of inputs that an agent starts from. The judge sees it as references."""
    absent_references: SkipJsonSchema[list[str]] = Field(default_factory=list)
    """References that a package lists and does not hold. No artifact can be judged without them."""
    is_package: SkipJsonSchema[bool] = False
    """Whether it was read from a DuMateBench package."""

    @model_validator(mode="after")
    def _validate_unique_artifacts(self) -> Self:
        _reject_duplicates("artifact", [artifact.name for artifact in self.artifacts])
        return self

    def list_paths(self) -> list[str]:
        source_paths = [path for check in self.checks for path in check.list_source_paths()]
        return list(
            dict.fromkeys([*self.attachments, *self.references, *filter(None, [self.get_workspace()]), *source_paths])
        )

    def get_workspace(self) -> str | None:
        return self.workspace_seed

    def list_source_paths(self) -> list[str]:
        """What the judge may check facts against. A package lists all of that itself."""
        inputs = [] if self.is_package or not self.workspace_seed else [self.workspace_seed]
        return list(dict.fromkeys([*self.references, *self.attachments, *inputs]))

    def list_target_paths(self) -> list[str]:
        """The paths that a submission is expected to have."""
        check_targets = [path for check in self.checks for path in check.list_target_paths()]
        return list(dict.fromkeys([*(artifact.path for artifact in self.artifacts), *check_targets]))

    def build_rubric(self) -> list[Criterion]:
        """Every artifact's criteria. An id that several artifacts use is prefixed with the artifact's path."""
        id_counts = Counter(criterion.id for artifact in self.artifacts for criterion in artifact.criteria)
        return [
            Criterion(
                **criterion.model_dump(exclude={"id"}),
                id=criterion.id if id_counts[criterion.id] == 1 else f"{artifact.name}:{criterion.id}"[-200:],
                claim="static",
                group=artifact.name,
            )
            for artifact in self.artifacts
            for criterion in artifact.criteria
        ]


def read_valid_checks(document: ConfigDocument, strict: bool) -> list[Check]:
    """A document's checks, none of them malformed."""
    checks, errors = read_checks(document, strict)
    if errors:
        raise TaskError("\n".join(errors.values()))
    return checks


def resolve_task_path(document: ConfigDocument, name: str) -> Path:
    """A file that a task's own file names, which must be in the task's folder."""
    task_directory = document.path.parent
    path = task_directory / name.replace("\\", "/")
    if not resolves_inside(path, task_directory):
        raise TaskError(f"{document.path}: {name!r} is outside the task's folder.")
    return path


def _reject_duplicates(noun: str, names: list[str]) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"the {noun} {duplicates[0]!r} is given twice")
