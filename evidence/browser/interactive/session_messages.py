"""The messages between an interactive session and its user."""

from typing import Annotated, Literal, Protocol

from pydantic import Base64Bytes, Field, JsonValue, TypeAdapter

from refuto.schema.base_models import FrozenModel
from refuto.schema.witness_steps import DialogResponse, Viewport

MAX_FILE_BYTES = 10 << 20
"""The maximum size of a file that the user gives to the app or downloads from it."""

Coordinate = Annotated[float, Field(ge=-100_000, le=100_000)]


class PointerInput(FrozenModel):
    """A mouse event. `x` and `y` are CSS pixels in the viewport."""

    type: Literal["move", "down", "up", "wheel"]
    x: Coordinate
    y: Coordinate
    button: Literal["left", "middle", "right"] = "left"
    click_count: int = Field(default=1, ge=1, le=3)
    delta_x: Coordinate = 0
    delta_y: Coordinate = 0


class KeyboardInput(FrozenModel):
    """A key event with the key's name, or typed text."""

    type: Literal["keydown", "keyup", "text"]
    value: str = Field(min_length=1, max_length=10_000)


class NavigationInput(FrozenModel):
    type: Literal["reload", "back"]


class ViewportInput(FrozenModel):
    type: Literal["viewport"]
    viewport: Viewport


class DialogInput(FrozenModel):
    """Sets the response to later native dialogs."""

    type: Literal["dialog"]
    response: DialogResponse


class OptionInput(FrozenModel):
    """Selects an option of the `<select>` that was clicked last."""

    type: Literal["option"]
    index: int = Field(ge=0)


class FileInput(FrozenModel):
    """Answers the file chooser that the app opened last."""

    type: Literal["file"]
    name: str = Field(max_length=255)
    media_type: str = Field(max_length=255)
    content: Base64Bytes


UserInput = PointerInput | KeyboardInput | NavigationInput | ViewportInput | DialogInput | OptionInput | FileInput
USER_INPUT_ADAPTER: TypeAdapter[UserInput] = TypeAdapter(Annotated[UserInput, Field(discriminator="type")])


class SessionChannel(Protocol):
    """The connection to the user."""

    def pop_inputs(self) -> list[UserInput]:
        """Return the inputs that arrived since the previous call, without waiting."""

    async def send_frame(self, jpeg: bytes) -> None: ...

    async def send_event(self, event_type: str, **fields: JsonValue) -> None: ...
