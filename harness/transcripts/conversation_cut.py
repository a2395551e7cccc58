"""Cuts a conversation before a request, and separates what a solver may get from what the agent produced later."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import chain, count, pairwise, starmap
from pathlib import PurePosixPath

from refuto.harness.transcripts.conversation import Attachment, Turn
from refuto.harness.transcripts.conversation_redaction import RedactedConversation
from refuto.harness.transcripts.funnel import CandidateDroppedError
from refuto.harness.transcripts.quotation_detection import extract_terms, find_quotations
from refuto.harness.transcripts.segmentation import format_changed_paths, get_image_media_type, shorten_text
from refuto.harness.transcripts.workspace_events import may_change_files
from refuto.harness.transcripts.workspaces.workspace_files import Workspace, extract_texts, list_changed_paths
from refuto.harness.transcripts.workspaces.workspace_replay import UnknownState
from refuto.schema.task import HistoryMessage

MAX_HISTORY_LENGTH = 60_000
_MAX_HISTORY_MESSAGE_LENGTH = 20_000
ATTACHMENTS_DIRECTORY = "attachments"


@dataclass(frozen=True)
class ConversationCut:
    """The material of a task. Only `messages` and `quotations` can contain the agent's work after the cutoff."""

    history: list[HistoryMessage]
    baseline: Workspace
    attachments: dict[str, bytes]
    """By their path in the task directory."""
    messages: list[str]
    """The user's messages that make up the request."""
    quotations: list[str]
    """The terms that `messages` took from the agent's work."""
    has_withheld_attachment: bool

    def list_leaks(self, text: str) -> list[str]:
        return sorted(extract_terms(text).intersection(self.quotations))


def get_baseline(conversation: RedactedConversation, indices: Sequence[int]) -> Workspace:
    """Return the files before the turns `indices`. Raise `CandidateDroppedError` if an input is not recoverable."""
    baseline = conversation.states[indices[0]]
    if isinstance(baseline, UnknownState):
        raise CandidateDroppedError("workspace_unrecoverable", baseline.reason)
    for index in indices:
        if any(attachment.content is None for attachment in conversation.turns[index].attachments):
            raise CandidateDroppedError("attachment_missing", f"the log lacks an attachment of turn {index + 1}")
    return baseline


def cut_conversation(
    conversation: RedactedConversation, indices: Sequence[int], independent_image_indices: Collection[int]
) -> ConversationCut:
    """Cut `conversation` before the turns `indices`.

    Args:
        independent_image_indices: The turns whose images are known not to show the agent's work.
    """
    baseline, attachments = get_baseline(conversation, indices), dict[str, bytes]()
    history = _build_history(conversation, indices[0], attachments)
    first_turn = conversation.turns[indices[0]]
    messages = [_format_message(first_turn.message, first_turn.attachments, attachments)]
    quotations, has_withheld_attachment = set[str](), False

    def find_agent_terms(text: str, agent_texts: list[str]) -> set[str]:
        files = chain(attachments.items(), ((name, file.content) for name, file in baseline.items()))
        file_texts = chain.from_iterable(starmap(extract_texts, files))
        known_texts = chain((message.content for message in history), messages, file_texts)
        return find_quotations(text, agent_texts, known_texts) | (extract_terms(text) & quotations)

    for index in indices[1:]:
        turn = conversation.turns[index]
        agent_files = list(_iter_agent_files(conversation, indices[0], index))
        agent_texts = [text for item in conversation.turns[indices[0] : index] for text in _iter_agent_texts(item)]
        agent_texts += chain.from_iterable(starmap(extract_texts, agent_files))
        kept_attachments = [
            item
            for item in turn.attachments
            if item.content not in [content for _, content in agent_files]
            and (index in independent_image_indices or not get_image_media_type(item.name))
            and not find_agent_terms("\n".join(extract_texts(item.name, item.content or b"")), agent_texts)
        ]
        has_withheld_attachment |= len(kept_attachments) < len(turn.attachments)
        quotations.update(find_agent_terms(turn.message, agent_texts))
        messages.append(_format_message(turn.message, kept_attachments, attachments))
    return ConversationCut(history, baseline, attachments, messages, sorted(quotations), has_withheld_attachment)


def _build_history(
    conversation: RedactedConversation, cutoff_index: int, attachments: dict[str, bytes]
) -> list[HistoryMessage]:
    """Return the last turns before the cutoff that fit in `MAX_HISTORY_LENGTH`, and add their attachments."""
    history: list[HistoryMessage] = []
    for index in reversed(range(cutoff_index)):
        if (turn := conversation.turns[index]).is_rewound:
            continue
        paths = format_changed_paths(conversation.states, index)
        reply = "\n\n".join([*turn.replies, *([f"(Changed files: {paths})"] if paths else [])])
        message, reply = (shorten_text(text, _MAX_HISTORY_MESSAGE_LENGTH) for text in (turn.message, reply))
        if sum(len(item.content) for item in history) + len(message) + len(reply) > MAX_HISTORY_LENGTH:
            return [HistoryMessage(role="system", content="Earlier messages are omitted."), *history]
        contents = {"user": _format_message(message, turn.attachments, attachments), "assistant": reply}
        history[:0] = [HistoryMessage(role=role, content=content) for role, content in contents.items() if content]
    return history


def _format_message(message: str, items: Sequence[Attachment], attachments: dict[str, bytes]) -> str:
    """Add `items` to `attachments` under unique paths, and return `message` followed by those paths."""
    paths = []
    for item in items:
        if item.content is not None:
            name = PurePosixPath(item.name)
            names = (item.name if number == 1 else f"{name.stem}-{number}{name.suffix}" for number in count(1))
            candidates = (f"{ATTACHMENTS_DIRECTORY}/{candidate}" for candidate in names)
            paths.append(
                next(path for path in candidates if attachments.setdefault(path, item.content) == item.content)
            )
    return "\n\n".join(filter(None, [message, f"(Attached: {', '.join(paths)})" if paths else ""]))


def _iter_agent_files(
    conversation: RedactedConversation, cutoff_index: int, end_index: int
) -> Iterator[tuple[str, bytes]]:
    """Yield the path and content of each known version that the turns from the cutoff to `end_index` wrote."""
    states = conversation.states[cutoff_index : end_index + 1]
    for before, after in pairwise(state for state in states if not isinstance(state, UnknownState)):
        yield from ((name, after[name].content) for name in list_changed_paths(before, after) if name in after)


def _iter_agent_texts(turn: Turn) -> Iterator[str]:
    """Yield the replies of `turn` and the strings in its edits and commands, whose resulting files can be unknown."""
    yield from turn.replies
    pending: list[object] = [astuple(event) for event in turn.events if may_change_files(event)]
    while pending:
        if isinstance(value := pending.pop(), str):
            yield value
        elif isinstance(value, tuple | list):
            pending += value
