"""The editable annotations of one video. Unlike the released format, a draft can be incomplete."""

from typing import Annotated

from pydantic import Field, StringConstraints

from refuto.evidence.video_blur import BlurRegion
from refuto.rubrics.benchmarks.askstream.annotations import Seconds, Subtask
from refuto.schema.base_models import InputModel

TYPE_ONE_SUBTASKS: tuple[Subtask, ...] = ("KVEM", "VIM", "WUQ")
"""The subtasks whose answer is due in the `asking` window."""

FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$", max_length=150)]
"""The name of one file or directory, without a path."""
DraftText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=10_000)]


class OptionDraft(InputModel):
    """An ask option or an answer option."""

    text: DraftText = ""
    is_correct: bool = False
    media: FileName | None = None
    """The camera view of a VIM ask, or the item image of a UPM or UPC answer."""
    drafted_by: str | None = None
    """The model that wrote the option. Such an option is exported only if `is_confirmed`."""
    is_confirmed: bool = False


class TurnDraft(InputModel):
    """One turn. End times are exclusive."""

    question: DraftText = ""
    query_s: Seconds | None = None
    ask_start_s: Seconds | None = None
    ask_end_s: Seconds | None = None
    answer_start_s: Seconds | None = None
    answer_end_s: Seconds | None = None
    asks: list[OptionDraft] = Field(default_factory=list)
    answers: list[OptionDraft] = Field(default_factory=list)
    reply: DraftText = ""
    """The text that a correct ask delivers."""
    reminder: DraftText = ""
    """The dictated answer of an AUQ turn."""
    preference: DraftText = ""
    """The outdated preference of a UPC turn."""
    images: list[FileName] = Field(default_factory=list)
    """The definition images of an ICM turn."""
    demonstration: FileName | None = None
    """The video of a PACM turn's action."""
    clear_region_id: int | None = None
    """The region that a correct ask reveals in a KVEM turn."""


class VideoDraft(InputModel):
    """A source video and its turns. File names are relative to the video's directory."""

    video_id: FileName
    subtask: Subtask
    source: FileName
    revision: int = 0
    """Incremented by each save, so that a save from an outdated copy is rejected."""
    regions: list[BlurRegion] = Field(default_factory=list)
    turns: list[TurnDraft] = Field(default_factory=list)
