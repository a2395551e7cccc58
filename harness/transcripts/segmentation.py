"""Has a model divide a conversation into requests, and rate each.

This model sees what the agent did after each cutoff, so no text that it writes is put in a task.
"""

import mimetypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from refuto.harness.transcripts.conversation_redaction import RedactedConversation
from refuto.harness.transcripts.workspaces.workspace_files import list_changed_paths
from refuto.harness.transcripts.workspaces.workspace_replay import UnknownState, WorkspaceStates
from refuto.models.client import ModelClient
from refuto.models.prompt_templates import render_prompt
from refuto.schema.base_models import InputModel
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.model_messages import Media, Message, MessagePart
from refuto.schema.model_spec import ModelSpec

MAX_TURN_COUNT = 3
_WINDOW_TURN_COUNT = 24
_MAX_IMAGE_COUNT = 8
_MAX_MESSAGE_LENGTH, _MAX_REPLY_LENGTH = 6000, 2000
_MAX_LISTED_PATHS = 60
_IMAGE_MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

Capability = Literal[
    "layout",
    "styling",
    "interaction",
    "forms",
    "state",
    "navigation",
    "animation",
    "accessibility",
    "visualization",
    "debugging",
    "calculation",
    "data-processing",
    "writing",
    "document-formatting",
    "image-input",
]


# The names, fields and docstrings of the two reply classes are sent to the model as JSON Schema.
class Segment(InputModel):
    """Consecutive turns that pursue one goal."""

    turns: list[int]
    category: Literal["web", "files", "chat", "vague", "non_editing", "needs_service", "unsupported"]
    outcome: Literal["accepted", "rejected", "unknown"]
    rephrased: bool
    rolled_back: bool
    difficulty: Literal["0", "1", "2", "3", "4", "5"]
    verifiability: Literal["0", "1", "2", "3"]
    capabilities: list[Capability]


class Segmentation(InputModel):
    segments: list[Segment]
    turns_with_independent_images: list[int]


@dataclass(frozen=True)
class _TurnSummary:
    """What the prompt shows of a turn."""

    number: int
    message: str
    attachment_names: list[str]
    reply: str
    changed_paths: str | None
    follows_rewind: bool


async def segment_conversation(
    conversation: RedactedConversation, models: ModelClient, spec: ModelSpec
) -> Segmentation:
    """Return the segments, which together have each turn that was not rewound. Turns are numbered from 1."""
    indices = [index for index, turn in enumerate(conversation.turns) if not turn.is_rewound]
    windows = [indices[start : start + _WINDOW_TURN_COUNT] for start in range(0, len(indices), _WINDOW_TURN_COUNT)]
    results = [await _segment_window(conversation, window, models, spec) for window in windows]
    return Segmentation(
        segments=[segment for result in results for segment in result.segments],
        turns_with_independent_images=[number for item in results for number in item.turns_with_independent_images],
    )


def get_image_media_type(name: str) -> str | None:
    return media_type if (media_type := mimetypes.guess_type(name)[0]) in _IMAGE_MEDIA_TYPES else None


def format_paths(paths: Sequence[str]) -> str:
    """Return the shallowest of `paths`, separated by commas."""
    listed_paths = sorted(paths, key=lambda path: (path.count("/"), path))[:_MAX_LISTED_PATHS]
    return ", ".join(listed_paths) + (
        f" and {len(paths) - len(listed_paths)} more" if paths[_MAX_LISTED_PATHS:] else ""
    )


def format_changed_paths(states: WorkspaceStates, turn_index: int) -> str | None:
    """Return the paths that a turn changed, or None if they are unknown."""
    before, after = states[turn_index : turn_index + 2]
    if isinstance(before, UnknownState) or isinstance(after, UnknownState):
        return None
    return format_paths(list_changed_paths(before, after))


def shorten_text(text: str, max_length: int) -> str:
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}\n[{len(text) - max_length} characters omitted]\n{text[-max_length // 2 :]}"


async def _segment_window(
    conversation: RedactedConversation, indices: list[int], models: ModelClient, spec: ModelSpec
) -> Segmentation:
    numbers = [index + 1 for index in indices]

    def validate_turns(segmentation: Segmentation) -> None:
        if [number for segment in segmentation.segments for number in segment.turns] != numbers:
            raise ValueError(f"The segments must have each of the turns {numbers} once, in order.")
        if not all(1 <= len(segment.turns) <= MAX_TURN_COUNT for segment in segmentation.segments):
            raise ValueError(f"Each segment must have from 1 to {MAX_TURN_COUNT} turns.")

    max_images = models.get_limits(spec).max_images
    image_limit = _MAX_IMAGE_COUNT if max_images is None else min(max_images, _MAX_IMAGE_COUNT)
    image_parts, shown_numbers = _build_image_parts(conversation, indices[1:], image_limit)
    initial_state = conversation.states[indices[0]]
    prompt = render_prompt(
        "harness.transcripts",
        "conversation",
        initial_paths=None if isinstance(initial_state, UnknownState) else format_paths(list(initial_state)),
        turns=[_summarize_turn(conversation, index) for index in indices],
    )
    segmentation = await models.generate_object(
        spec,
        render_prompt("harness.transcripts", "segment").text,
        [Message("user", (prompt.text, *image_parts))],
        Segmentation,
        role="segmenter",
        call_log=ModelCallLog(),
        validate=validate_turns,
    )
    independent_numbers = [number for number in segmentation.turns_with_independent_images if number in shown_numbers]
    return segmentation.model_copy(update={"turns_with_independent_images": independent_numbers})


def _build_image_parts(
    conversation: RedactedConversation, indices: list[int], image_limit: int
) -> tuple[list[MessagePart], list[int]]:
    """Return the images of as many turns as fit in `image_limit`, and the numbers of those turns."""
    parts: list[MessagePart] = []
    numbers = []
    for index in indices:
        images = [
            Media(item.content, media_type)
            for item in conversation.turns[index].attachments
            if item.content and (media_type := get_image_media_type(item.name))
        ]
        if 0 < len(images) <= image_limit:
            image_limit -= len(images)
            parts += [f"The images of turn {index + 1}:", *images]
            numbers.append(index + 1)
    return parts, numbers


def _summarize_turn(conversation: RedactedConversation, index: int) -> _TurnSummary:
    turn = conversation.turns[index]
    return _TurnSummary(
        number=index + 1,
        message=shorten_text(turn.message, _MAX_MESSAGE_LENGTH),
        attachment_names=[attachment.name for attachment in turn.attachments],
        reply=shorten_text("\n\n".join(turn.replies), _MAX_REPLY_LENGTH),
        changed_paths=format_changed_paths(conversation.states, index),
        follows_rewind=index > 0 and conversation.turns[index - 1].is_rewound,
    )
