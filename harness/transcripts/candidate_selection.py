"""Finds and scores the requests of a conversation that can become tasks."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from refuto.harness.transcripts.conversation import Conversation
from refuto.harness.transcripts.conversation_cut import get_baseline
from refuto.harness.transcripts.conversation_redaction import RedactedConversation, redact_conversation
from refuto.harness.transcripts.funnel import CandidateDroppedError, Funnel
from refuto.harness.transcripts.request_writer import TaskKind
from refuto.harness.transcripts.segmentation import Segment, Segmentation
from refuto.harness.transcripts.workspaces.workspace_replay import UnknownState, rebuild_workspaces
from refuto.harness.transcripts.workspaces.workspace_sources import WorkspaceSources
from refuto.schema.base_models import compute_sha256

_CATEGORY_DESCRIPTIONS = {
    "chat": "nothing is requested",
    "vague": "the request is too vague to be judged",
    "non_editing": "the request is not for new work on files",
    "needs_service": "the request needs an outside service",
    "unsupported": "the result is neither visible in a web app nor a file that is judged by reading it",
}


@dataclass(frozen=True)
class Candidate:
    """A request that can become a task."""

    task_id: str
    """It depends only on the conversation up to the request, so it stays the same when a log grows."""
    source: str
    kind: TaskKind
    segment: Segment
    segmentation: Segmentation
    comparison_text: str

    @property
    def turn_numbers(self) -> tuple[int, ...]:
        return tuple(self.segment.turns)

    @property
    def failure_signals(self) -> int:
        return self.segment.rephrased + self.segment.rolled_back

    @property
    def score(self) -> int:
        return int(self.segment.difficulty) + int(self.segment.verifiability) + self.failure_signals

    @property
    def tags(self) -> list[str]:
        return [*dict.fromkeys(self.segment.capabilities), f"difficulty-{self.segment.difficulty}"]


async def prepare_conversation(
    conversation: Conversation, sources: WorkspaceSources, *, keep_files: bool
) -> RedactedConversation:
    """Rebuild the conversation's workspaces, and pass them to `redact_conversation`.

    Raises:
        CandidateDroppedError: The workspace is unknown before every turn.
    """
    states = await rebuild_workspaces(conversation, sources)
    cutoff_states = [states[index] for index in conversation.list_active_indices()]
    if all(isinstance(state, UnknownState) for state in cutoff_states) and isinstance(cutoff_states[0], UnknownState):
        raise CandidateDroppedError("workspace_unrecoverable", cutoff_states[0].reason)
    return await asyncio.to_thread(redact_conversation, conversation, states, keep_files)


def iter_candidates(
    conversation: Conversation, redacted: RedactedConversation, segmentation: Segmentation, funnel: Funnel
) -> Iterator[Candidate]:
    """Yield a candidate for each usable segment, and record the others in `funnel`."""
    for segment in segmentation.segments:
        funnel.input_counts["candidates"] += 1
        indices = [number - 1 for number in segment.turns]
        try:
            if segment.category not in ("web", "files"):
                raise CandidateDroppedError(segment.category, _CATEGORY_DESCRIPTIONS[segment.category])
            get_baseline(redacted, indices)
        except CandidateDroppedError as error:
            funnel.record_drop(conversation.source, error.reason, str(error), tuple(segment.turns))
            continue
        earlier_texts = [turn.format_comparison_text() for turn in conversation.turns[: indices[0] + 1]]
        task_id = f"task-{compute_sha256(repr([conversation.id, *earlier_texts]))[:12]}"
        text = "\n".join(conversation.turns[index].format_comparison_text() for index in indices)
        yield Candidate(task_id, conversation.source, segment.category, segment, segmentation, text)
