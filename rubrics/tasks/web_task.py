"""The task format for web apps."""

from collections import Counter
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from refuto.rubrics.loaders.config_loader import expand_criteria
from refuto.schema.evidence import ClaimKind
from refuto.schema.stacks import Stack
from refuto.schema.task import Criterion, RelativePath, Task
from refuto.schema.witness import InputDomain, Step, Viewport, Witness, list_upload_paths, validate_steps
from refuto.schema.witness_steps import VariableName

MAX_CRITERIA = 500


class WebCriterion(Criterion):
    """A requirement on the app's behaviour or appearance."""

    given: dict[VariableName, InputDomain] = Field(default_factory=dict)
    """Input variables and their domains. The steps must pass for any values in these domains."""
    steps: list[Step] = Field(default_factory=list)
    """The user actions and assertions. If empty, the judge model writes the steps."""
    repeat: bool = False
    """Whether the steps must pass a second time, with other values, without reopening the page."""
    preserve: bool = False
    """Whether the criterion passed on the baseline and must still pass."""

    @property
    def witness(self) -> Witness | None:
        return Witness(given=self.given, steps=self.steps, repeat=self.repeat) if self.steps else None

    @property
    def implied_claim(self) -> ClaimKind | None:
        """`claim` if set. Otherwise `interactive` if the steps send input, `visual` if not, and None without steps."""
        if self.claim or (witness := self.witness) is None:
            return self.claim
        return "interactive" if witness.has_input else "visual"

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.witness is None and (self.given or self.repeat):
            raise ValueError("`given` and `repeat` need `steps`.")
        if self.weight != 1 or self.levels or self.group:
            raise ValueError("`weight`, `levels` and `group` are for the criteria of delivered files.")
        return self


class WebTask(Task):
    """A request for a web app, new or edited."""

    kind: ClassVar[str] = "web"

    baseline: RelativePath | None = None
    """The app before the edit."""
    start: str | None = None
    """The command that starts a server app. It overrides the launch plan that Refuto derives from the submission."""
    stacks: list[Stack] = Field(default_factory=list)
    """The stacks that a submission may use. If empty, any is allowed."""
    setup: list[Step] = Field(default_factory=list)
    """Steps run before every witness, such as signing in."""
    viewport: Viewport = Field(default_factory=Viewport)
    """The size of the browser viewport."""
    criteria: Annotated[
        list[WebCriterion], BeforeValidator(expand_criteria), Field(min_length=1, max_length=MAX_CRITERIA)
    ]
    """A plain string is a criterion with that text. Ids default to c1, c2 and so on, by position."""

    @field_validator("setup")
    @classmethod
    def _validate_setup(cls, setup: list[Step]) -> list[Step]:
        validate_steps(setup)
        return setup

    @field_validator("criteria")
    @classmethod
    def _validate_unique_ids(cls, criteria: list[WebCriterion]) -> list[WebCriterion]:
        ((criterion_id, count),) = Counter(criterion.id for criterion in criteria).most_common(1)
        if count > 1:
            raise ValueError(f"{count} criteria have the id {criterion_id!r}.")
        return criteria

    def list_paths(self) -> list[str]:
        uploads = [path for criterion in self.criteria for path in list_upload_paths(criterion.steps, criterion.given)]
        return [*super().list_paths(), *filter(None, [self.baseline]), *list_upload_paths(self.setup), *uploads]

    def get_workspace(self) -> str | None:
        return self.baseline

    def list_commands(self) -> list[str]:
        return [self.start] if self.start else []

    def get_model_requirement(self) -> str | None:
        for criterion in self.criteria:
            if not criterion.steps or any(step.look for step in criterion.steps):
                return f"the criterion {criterion.id!r} has {'a `look` step' if criterion.steps else 'no steps'}"
        return None
