"""Runs the stages of `refuto task build` that need a model: finds requests, ranks them and builds their tasks."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from refuto.errors import INTERNAL_ERROR
from refuto.harness.transcripts.candidate_builder import CandidateBuilder
from refuto.harness.transcripts.candidate_selection import Candidate, iter_candidates, prepare_conversation
from refuto.harness.transcripts.conversation import Conversation
from refuto.harness.transcripts.disk_list import DiskList
from refuto.harness.transcripts.draft_store import TaskDraft
from refuto.harness.transcripts.duplicate_index import DuplicateIndex
from refuto.harness.transcripts.funnel import CandidateDroppedError, Funnel
from refuto.harness.transcripts.log_scan import reject_duplicate
from refuto.harness.transcripts.segmentation import segment_conversation
from refuto.schema.error_info import describe_error

logger = logging.getLogger(__name__)

T = TypeVar("T")
ProgressTracker = Callable[[str, int], AbstractContextManager[Callable[[], None]]]
"""Takes a stage's name and item count, and returns a context whose value is called after each item."""


@dataclass(frozen=True)
class _RankedCandidate:
    """The position of a candidate in the ranking, and of its data on disk."""

    sort_key: tuple[int, int, int]
    candidate_index: int
    conversation_index: int


@dataclass(frozen=True)
class BenchmarkBuilder:
    """Selects the best requests of some conversations, and builds their tasks."""

    builder: CandidateBuilder
    funnel: Funnel
    max_task_count: int | None
    max_concurrency: int
    track_progress: ProgressTracker
    on_task_built: Callable[[TaskDraft], None]

    async def build_tasks(self, conversations: DiskList[Conversation]) -> None:
        with closing(DiskList[Candidate]()) as candidates:
            ranking = self._remove_duplicates(await self._rank_candidates(conversations, candidates), candidates)
            usable_count = 0

            async def build_candidate(entry: _RankedCandidate) -> None:
                nonlocal usable_count
                candidate = candidates[entry.candidate_index]
                with self._record_failure(candidate.source, candidate.turn_numbers):
                    draft = await self.builder.build_task(candidate, conversations[entry.conversation_index])
                    self.funnel.task_counts[draft.record.state] += 1
                    self.funnel.error_count += bool(draft.record.validation and draft.record.validation.errors)
                    usable_count += not draft.record.is_withheld
                    self.on_task_built(draft)

            # Each round builds only as many as are missing, so the result does not depend on the order of completion.
            while ranking and (missing_count := (self.max_task_count or usable_count + len(ranking)) - usable_count):
                await self._process_items("Building tasks", ranking[:missing_count], build_candidate)
                ranking = ranking[missing_count:]
            for candidate in (candidates[entry.candidate_index] for entry in ranking):
                detail = f"its score of {candidate.score} is not among the best {self.max_task_count}"
                self.funnel.record_drop(candidate.source, "over_limit", detail, candidate.turn_numbers)

    async def _rank_candidates(
        self, conversations: DiskList[Conversation], candidates: DiskList[Candidate]
    ) -> list[_RankedCandidate]:
        """Append the candidates of `conversations` to `candidates`, and return them with the highest score first."""
        builder, ranking = self.builder, []

        async def add_candidates(index: int) -> None:
            conversation = conversations[index]
            with self._record_failure(conversation.source):
                redacted = await prepare_conversation(conversation, builder.sources, keep_files=False)
                segmentation = await segment_conversation(redacted, builder.engine.model_client, builder.model)
                for candidate in iter_candidates(conversation, redacted, segmentation, self.funnel):
                    sort_key = (-candidate.score, index, candidate.turn_numbers[0])
                    ranking.append(_RankedCandidate(sort_key, len(candidates), index))
                    candidates.append(candidate)

        await self._process_items("Finding requests", range(len(conversations)), add_candidates)
        return sorted(ranking, key=lambda entry: entry.sort_key)

    def _remove_duplicates(
        self, ranking: list[_RankedCandidate], candidates: DiskList[Candidate]
    ) -> list[_RankedCandidate]:
        unique_entries, task_ids = [], set[str]()
        with closing(DuplicateIndex()) as duplicates:
            for entry in ranking:
                candidate = candidates[entry.candidate_index]
                with self._record_failure(candidate.source, candidate.turn_numbers):
                    if candidate.task_id in task_ids:
                        raise CandidateDroppedError("duplicate", "another log of the conversation has this request")
                    name = f"turn {candidate.turn_numbers[0]} of {candidate.source}"
                    reject_duplicate(duplicates, name, candidate.comparison_text)
                    task_ids.add(candidate.task_id)
                    unique_entries.append(entry)
        return unique_entries

    async def _process_items(self, stage: str, items: Sequence[T], process: Callable[[T], Awaitable[None]]) -> None:
        pending_items = iter(items)
        with self.track_progress(stage, len(items)) as advance_progress:

            async def run_worker() -> None:
                for item in pending_items:
                    await process(item)
                    advance_progress()

            await asyncio.gather(*(run_worker() for _ in range(self.max_concurrency)))

    @contextmanager
    def _record_failure(self, source: str, turn_numbers: tuple[int, ...] = ()) -> Iterator[None]:
        """Record an exception as a drop, so that one conversation cannot end the build."""
        try:
            yield
        except CandidateDroppedError as error:
            self.funnel.record_drop(source, error.reason, str(error), turn_numbers)
        except Exception as error:
            if (error_info := describe_error(error)).code == INTERNAL_ERROR:
                logger.exception("Building a task from %s failed", source)
            self.funnel.record_drop(source, "error", error_info.message, turn_numbers)
