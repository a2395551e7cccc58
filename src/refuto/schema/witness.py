"""A witness: the replayable claim that, for any such values, a person who does these things sees these results."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from refuto.schema.base_models import InputModel
from refuto.schema.witness_steps import INPUT_STEP_KINDS, Step, Target, VariableName, Viewport, convert_date_to_text
from refuto.utilities.template_sandbox import TemplateError, find_template_variables

__all__ = [
    "InputDomain",
    "InputValue",
    "InputValues",
    "Step",
    "Target",
    "Viewport",
    "Witness",
    "list_upload_paths",
    "validate_steps",
]

MAX_STEPS = 200
_MAX_UPLOAD_PATHS = 1000

InputValue = bool | int | float | str
InputValues = Mapping[str, InputValue]


def normalize_number(value: InputValue) -> InputValue:
    """Templates get an int when a number is whole."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Scalar = Annotated[InputValue, BeforeValidator(convert_date_to_text), AfterValidator(normalize_number)]


class InputDomain(InputModel):
    """A kind of value. The judge runs the example, and the refuter tries others of the kind."""

    example: Scalar
    """The value that the judge runs."""
    max_length: int | None = Field(default=None, ge=1, le=10_000)
    """For text: the most characters, 40 by default."""
    format: Literal["email", "url", "date", "time", "phone"] | None = None
    """For text of a fixed form."""
    min: float | None = None
    """For a number: the lowest."""
    max: float | None = None
    """For a number: the highest."""
    step: float | None = Field(default=None, gt=0)
    """For a number: the distance between values, 1 by default."""
    options: list[Scalar] | None = Field(default=None, min_length=1, max_length=200)
    """For a choice: every value."""

    @model_validator(mode="after")
    def _validate_domain(self) -> Self:
        has_range = (self.min, self.max, self.step) != (None, None, None)
        if sum([has_range, self.options is not None, self.format is not None or self.max_length is not None]) > 1:
            raise ValueError("use only one of: `options`; `min`, `max` and `step`; `format` and `max_length`")
        if self.options is not None:
            if self.example not in self.options:
                raise ValueError(f"the example {self.example!r} is not among the options")
        elif has_range or not isinstance(self.example, str):
            self._check_range()
        elif not self.example or len(self.example) > (self.max_length or len(self.example)):
            raise ValueError("the example is empty, or longer than `max_length`")
        return self

    def _check_range(self) -> None:
        if self.min is None or self.max is None or isinstance(self.example, str | bool):
            raise ValueError("a number needs a numeric `example`, `min` and `max`; to vary it as text, quote it")
        if not self.min <= self.example <= self.max:
            raise ValueError(f"the example {self.example} is not between `min` and `max`")
        if not math.isfinite((self.max - self.min) / (self.step or 1)):
            raise ValueError("the range has too many steps")


class Witness(InputModel):
    """What a person does and sees, for any of the given values."""

    given: dict[VariableName, InputDomain] = Field(default_factory=dict, max_length=20)
    """The values that templates can use."""
    steps: list[Step] = Field(min_length=1, max_length=MAX_STEPS)
    """Played from the app's entry page, with empty storage."""
    repeat: bool = False
    """The steps work a second time, with other values, without reopening the page."""

    @model_validator(mode="after")
    def _validate_steps(self) -> Self:
        validate_steps(self.steps, self.given)
        return self

    @property
    def example(self) -> dict[str, InputValue]:
        return {name: domain.example for name, domain in self.given.items()}

    @property
    def has_input(self) -> bool:
        return any(step.kind in INPUT_STEP_KINDS for step in self.steps)

    def dump_source(self) -> dict[str, Any]:
        """The witness as a person would write it."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def list_paths(self) -> list[str]:
        """The files of the task that it uploads."""
        return list_upload_paths(self.steps, self.given)


def validate_steps(steps: Sequence[Step], domains: Mapping[str, InputDomain] | None = None) -> None:
    """Raise ValueError unless every template is valid, uses known names, and works for the example."""
    example = {name: domain.example for name, domain in (domains or {}).items()}
    defined_names = set(example)
    for step_number, step in enumerate(steps, 1):
        try:
            used_names = _collect_variables(step.list_strings())
            if undefined_names := sorted(used_names - defined_names):
                raise TemplateError(f"`{undefined_names[0]}` is neither in `given` nor remembered by an earlier step")
            if used_names <= example.keys():
                step.resolve_templates(example)
            list_upload_paths([step], domains)
        except TemplateError as error:
            raise ValueError(f"step {step_number} ({step.kind}): {error}") from None
        if step.remember:
            defined_names.add(step.remember.variable)
            example.pop(step.remember.variable, None)


def list_upload_paths(steps: Iterable[Step], domains: Mapping[str, InputDomain] | None = None) -> list[str]:
    """Every path that the steps can upload, so that all can be archived with the task."""
    domains = domains or {}
    paths = []
    for upload in (step.upload for step in steps if step.upload and step.upload.path):
        names = sorted(find_template_variables(upload.path or ""))
        choices = [domains[name].options or [] if name in domains else [] for name in names]
        if not 0 < math.prod(map(len, choices)) <= _MAX_UPLOAD_PATHS:
            raise TemplateError(
                f"a `path` may depend only on values with `options`, in at most {_MAX_UPLOAD_PATHS} ways"
            )
        path_step = Step.model_validate({"upload": {"css": "input", "path": upload.path}})
        paths += [
            path_step.resolve_templates(dict(zip(names, combination, strict=True))).body.path
            for combination in product(*choices)
        ]
    return list(dict.fromkeys(paths))


def _collect_variables(templates: Iterable[str]) -> set[str]:
    return {name for template in templates for name in find_template_variables(template)}
