"""The first stage of a build, which needs no model: reads, filters and de-duplicates the conversations."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from refuto.harness.transcripts.conversation import Conversation
from refuto.harness.transcripts.duplicate_index import DuplicateIndex, split_words
from refuto.harness.transcripts.funnel import CandidateDroppedError, Funnel
from refuto.harness.transcripts.logs.log_reader import MalformedLog, read_log
from refuto.harness.transcripts.workspace_events import may_change_files
from refuto.harness.transcripts.workspaces.workspace_sources import WorkspaceSources

MIN_WORD_COUNT = 3


def scan_logs(
    logs_path: Path, paths: Iterable[Path], sources: WorkspaceSources, funnel: Funnel, on_file_read: Callable[[], None]
) -> Iterator[Conversation]:
    """Yield the conversations that can contain a task, from the files `paths` at or below `logs_path`."""
    with closing(DuplicateIndex()) as duplicates:
        for path in paths:
            for item in read_log(path, path.name if path == logs_path else str(path.relative_to(logs_path))):
                funnel.input_counts["conversations"] += 1
                if isinstance(item, MalformedLog):
                    funnel.record_drop(item.source, "malformed", item.reason)
                    continue
                try:
                    _check_conversation(item, sources, duplicates)
                except CandidateDroppedError as error:
                    funnel.record_drop(item.source, error.reason, str(error))
                else:
                    yield item
            on_file_read()


def reject_duplicate(duplicates: DuplicateIndex, name: str, text: str) -> None:
    """Add `text` to `duplicates`, or raise `CandidateDroppedError` if it repeats an earlier text."""
    if duplicate := duplicates.add_unless_duplicate(name, text):
        raise CandidateDroppedError("duplicate", f"its similarity to {duplicate.name} is {duplicate.similarity:.2f}")


def _check_conversation(conversation: Conversation, sources: WorkspaceSources, duplicates: DuplicateIndex) -> None:
    turns = [conversation.turns[index] for index in conversation.list_active_indices()]
    if not any(turn.attachments or len(split_words(turn.message[:1000])) >= MIN_WORD_COUNT for turn in turns):
        raise CandidateDroppedError("trivial", f"no user message has {MIN_WORD_COUNT} words or an attachment")
    has_changes = any(may_change_files(event) for turn in turns for event in turn.events)
    if not (has_changes or len(sources.list_snapshots(conversation)) > 1):
        raise CandidateDroppedError("non_editing", "the agent changed no file")
    reject_duplicate(duplicates, conversation.source, "\n".join(turn.format_comparison_text() for turn in turns))
