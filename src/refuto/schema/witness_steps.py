"""The steps of a witness, and the targets that they act on."""

from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, ValidationError, model_validator

from refuto.schema.base_models import InputModel
from refuto.schema.task import RelativePath
from refuto.utilities.template_sandbox import TemplateError, is_template, render_template

INPUT_STEP_KINDS = frozenset(
    {"click", "dblclick", "hover", "check", "uncheck", "fill", "select", "press", "drag", "upload"}
)
"""The steps in which a person gives the app input."""
EXPECTATION_STEP_KINDS = frozenset({"expect", "expect_absent", "expect_url", "expect_download", "look"})

_SELECTOR_KEYS = ("role", "label", "placeholder", "text", "css")


def _validate_template(text: str) -> str:
    if not is_template(text):
        raise ValueError("must be a value of that type, or a template that gives one")
    return text


def _validate_same_origin(path: str) -> str:
    url_parts = urlsplit(path.replace("\\", "/").strip())
    if url_parts.scheme or url_parts.netloc or url_parts.path.startswith("//"):
        raise ValueError("must be a path of the app itself, such as /settings")
    return path


def _validate_datetime(text: str) -> str:
    if not is_template(text):
        datetime.fromisoformat(text)
    return text


def convert_date_to_text(value: object) -> object:
    """YAML reads an unquoted date as a date."""
    return value.isoformat() if isinstance(value, date) else value


Text = Annotated[str, BeforeValidator(convert_date_to_text)]
NonEmptyText = Annotated[str, StringConstraints(min_length=1), BeforeValidator(convert_date_to_text)]
TemplateText = Annotated[str, AfterValidator(_validate_template)]
Count = Annotated[int, Field(ge=0, le=1_000_000)] | TemplateText
VariableName = Annotated[str, StringConstraints(pattern=r"^[^\W\d]\w*$", max_length=64)]
ReadMode = Literal["text", "number", "count", "value"]


class Target(InputModel):
    """An element, found by exactly one of `role`, `label`, `placeholder`, `text` and `css`, as Playwright finds it."""

    is_optional: ClassVar[bool] = False

    role: NonEmptyText | None = None
    """An ARIA role, such as button."""
    name: Text | None = None
    """The accessible name, with `role`."""
    label: NonEmptyText | None = None
    """The text of a control's label."""
    placeholder: NonEmptyText | None = None
    """A field's placeholder."""
    text: NonEmptyText | None = None
    """Text that the element shows."""
    css: NonEmptyText | None = None
    """A CSS selector."""
    has_text: Text | None = None
    """Text somewhere inside the element, with `role` or `css`."""
    exact: bool = False
    """Match the whole text and its letter case, not a part of it."""
    nth: Annotated[int, Field(ge=-1, le=1_000_000)] | TemplateText | None = None
    """Which of the matches, from 0."""
    within: "Target | None" = None
    """Look only inside this."""

    @model_validator(mode="after")
    def _validate_selector(self) -> Self:
        selector_keys = [key for key in _SELECTOR_KEYS if getattr(self, key) is not None]
        has_qualifier = (
            self.element_name is not None or self.has_text is not None or self.nth is not None or self.within
        )
        if len(selector_keys) > 1 or (not selector_keys and (has_qualifier or not self.is_optional)):
            raise ValueError(
                f"a target needs exactly one of {', '.join(_SELECTOR_KEYS)}; it has {selector_keys or 'none'}"
            )
        if self.element_name is not None and self.role is None:
            raise ValueError("`name` goes with `role`")
        if self.has_text is not None and self.role is None and self.css is None:
            raise ValueError("`has_text` goes with `role` or `css`")
        return self

    @property
    def element_name(self) -> str | None:
        """The accessible name to match."""
        return self.name

    @property
    def is_set(self) -> bool:
        """False where a step leaves its optional target out."""
        return any(getattr(self, key) is not None for key in _SELECTOR_KEYS)


class PixelOffset(InputModel):
    """Pixels from the target's top left corner."""

    x: float | TemplateText
    y: float | TemplateText


class DialogAnswer(InputModel):
    """What to type into a native prompt."""

    answer: Text


DialogResponse = DialogAnswer | Literal["accept", "dismiss"]


class PointTarget(Target):
    """A place on an element."""

    position: PixelOffset | None = None
    """By default, its middle."""


class PointerStep(PointTarget):
    """Real pointer input."""

    dialog: DialogResponse = "accept"
    """What to do with a native dialog that this opens."""


class ValueInputStep(Target):
    """A value for a control."""

    value: Text
    """What to type, where to move a slider, or the label of the option to pick."""


class KeyPressStep(Target):
    """Real key input. Without a target, it goes where the focus is."""

    is_optional = True

    key: NonEmptyText
    """A key or a combination, such as Enter or Control+a."""
    dialog: DialogResponse = "accept"
    """What to do with a native dialog that this opens."""


class DragStep(InputModel):
    """A real pointer drag."""

    source: PointTarget = Field(alias="from")
    """What to pick up."""
    to: PointTarget
    """Where to drop it."""


class UploadStep(Target):
    """A file for a file input, or for the chooser that the target opens."""

    name: Text | None = None
    """The file's name. By default, that of `path`."""
    content: Text | None = None
    """The file's text."""
    path: RelativePath | None = None
    """A file of the task, in place of `content`."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.content is None) == (self.path is None) or not (self.name or self.path):
            raise ValueError("an upload needs `name` and `content`, or `path`")
        return self

    @property
    def element_name(self) -> None:
        return None


class Viewport(InputModel):
    """The size of the browser's window, in CSS pixels."""

    width: int = Field(default=1280, ge=100, le=4000)
    height: int = Field(default=720, ge=100, le=4000)


class ClockStep(InputModel):
    """Set the page's clock, or move it on and fire the timers that fall due."""

    set: Annotated[Text, AfterValidator(_validate_datetime)] | None = None
    """A date and time, such as 2027-01-04T07:14. The page's time zone is UTC."""
    advance: Annotated[int, Field(ge=0, le=10**12)] | TemplateText | None = None
    """Milliseconds."""

    @model_validator(mode="after")
    def _validate_operation(self) -> Self:
        if (self.set is None) == (self.advance is None):
            raise ValueError("a clock step needs one of `set` and `advance`")
        return self


class ReadTarget(Target):
    """Something read off an element."""

    read: ReadMode | None = None
    """Its text (the default), the first number in that, the count of visible matches, or a field's value."""
    style: NonEmptyText | None = None
    """A computed style, such as color, in place of `read`."""

    @model_validator(mode="after")
    def _validate_read_mode(self) -> Self:
        if self.read and self.style:
            raise ValueError("give `read` or `style`, not both")
        return self


class RememberStep(ReadTarget):
    """Keep a value for later templates."""

    variable: VariableName = Field(alias="as")
    """The name that templates call it by."""


class ExpectStep(ReadTarget):
    """A person can see the target, and it is as described."""

    contains: Text | None = None
    """Its text contains this."""
    value: Text | None = None
    """A field's value."""
    count: Count | None = None
    """The number of visible matches."""
    near: float | TemplateText | None = None
    """A number in its text is this one, give or take `tolerance`."""
    tolerance: Annotated[float, Field(ge=0)] | TemplateText | None = None
    """By default, none."""
    checked: bool | TemplateText | None = None
    disabled: bool | TemplateText | None = None
    invalid: bool | TemplateText | None = None
    """Whether the field fails its validation, or is marked aria-invalid."""
    equals: Text | None = None
    """What `read` or `style` selects is this."""
    differs: Text | None = Field(default=None, alias="not")
    """What `read` or `style` selects is not this."""

    @model_validator(mode="after")
    def _validate_comparison(self) -> Self:
        if self.tolerance is not None and self.near is None:
            raise ValueError("`tolerance` goes with `near`")
        if (self.read or self.style) and self.equals is None and self.differs is None and self.near is None:
            raise ValueError("`read` and `style` go with `equals`, `not` or `near`")
        return self


class ContainsStep(InputModel):
    """Text that must be there."""

    contains: Text


class LookStep(Target):
    """A screenshot, of the target or the window, for a model to rule on."""

    is_optional = True

    claim: NonEmptyText
    """What it should show."""


class Step(InputModel):
    """One thing that a person does or sees. It has exactly one key."""

    click: PointerStep | None = None
    dblclick: PointerStep | None = None
    hover: PointerStep | None = None
    check: PointerStep | None = None
    uncheck: PointerStep | None = None
    fill: ValueInputStep | None = None
    select: ValueInputStep | None = None
    press: KeyPressStep | None = None
    drag: DragStep | None = None
    upload: UploadStep | None = None
    reload: Literal[True] | None = None
    back: Literal[True] | None = None
    viewport: Viewport | None = None
    wait: Annotated[int, Field(ge=0, le=30_000)] | TemplateText | None = None
    """Milliseconds. For longer, advance the clock."""
    goto: Annotated[NonEmptyText, AfterValidator(_validate_same_origin)] | None = None
    """A path of the app. It does not show that the page can be reached from the entry."""
    clock: ClockStep | None = None
    remember: RememberStep | None = None
    expect: ExpectStep | None = None
    expect_absent: Target | None = None
    """A person cannot see it."""
    expect_url: ContainsStep | None = None
    expect_download: ContainsStep | None = None
    """The text (UTF-8) of the file that the last action gave."""
    look: LookStep | None = None

    @model_validator(mode="after")
    def _validate_single_key(self) -> Self:
        set_keys = [key for key, value in self if value is not None]
        if len(set_keys) != 1:
            raise ValueError(f"a step has exactly one key, such as `click`; this one has {set_keys or 'none'}")
        return self

    @property
    def kind(self) -> str:
        return next(key for key, value in self if value is not None)

    @property
    def body(self) -> Any:
        """What the step's key holds."""
        return getattr(self, self.kind)

    def dump_source(self) -> dict[str, Any]:
        """The step as a person would write it."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def list_strings(self) -> list[str]:
        """All of its strings, each of which may be a template."""
        strings: list[str] = []
        _map_strings(self.dump_source(), strings.append)
        return strings

    def resolve_templates(self, values: Mapping[str, object]) -> "Step":
        """The step with its templates filled in."""
        source = self.dump_source()
        rendered = _map_strings(source, lambda text: render_template(text, values))
        try:
            return self if rendered == source else Step.model_validate(rendered)
        except ValidationError as error:
            first_error = error.errors()[0]
            raise TemplateError(
                f"a template of `{self.kind}` gave {first_error['input']!r}: {first_error['msg']}"
            ) from None


def _map_strings(data: Any, transform: Callable[[str], object]) -> Any:
    if isinstance(data, dict):
        return {key: _map_strings(value, transform) for key, value in data.items()}
    return transform(data) if isinstance(data, str) else data
