"""Turns one candidate into a task directory, and validates it."""

import asyncio
import tempfile
from dataclasses import dataclass
from pathlib import Path

from refuto.harness.task_validation import validate_task
from refuto.harness.transcripts.baseline_check import render_baseline
from refuto.harness.transcripts.candidate_selection import Candidate, prepare_conversation
from refuto.harness.transcripts.conversation import Conversation
from refuto.harness.transcripts.conversation_cut import cut_conversation
from refuto.harness.transcripts.conversation_redaction import RedactedConversation
from refuto.harness.transcripts.draft_store import SCREENSHOT_FILE, DraftRecord, DraftStore, TaskDraft
from refuto.harness.transcripts.output_directory import STAGING_PREFIX
from refuto.harness.transcripts.private_value_search import redact_private_values
from refuto.harness.transcripts.request_writer import write_request
from refuto.harness.transcripts.task_files import (
    BASELINE_DIRECTORY,
    write_initial_files,
    write_reference,
    write_task_file,
)
from refuto.harness.transcripts.workspaces.workspace_replay import UnknownState
from refuto.harness.transcripts.workspaces.workspace_sources import WorkspaceSources
from refuto.judge.engine import Engine
from refuto.models.prompt_templates import wrap_untrusted_text
from refuto.rubrics.drafting.criteria_drafter import CriteriaDrafter
from refuto.schema.model_messages import Media, MessagePart
from refuto.schema.model_spec import ModelSpec
from refuto.schema.run import JudgingOptions
from refuto.schema.task import HistoryMessage

_MAX_PAGE_TEXT_LENGTH = 12_000


@dataclass(frozen=True)
class CandidateBuilder:
    """Builds tasks into `store`."""

    engine: Engine
    store: DraftStore
    sources: WorkspaceSources
    options: JudgingOptions
    """The judges that validate a task. The first also writes it."""
    should_validate: bool

    @property
    def model(self) -> ModelSpec:
        return self.options.models[0]

    async def build_task(self, candidate: Candidate, conversation: Conversation) -> TaskDraft:
        """Return the candidate's task. An existing task is kept, and only validated if that is still due.

        Raises:
            CandidateDroppedError: The candidate cannot become a task.
        """
        if draft := self.store.find_draft(candidate.task_id):
            return await self._validate_if_due(draft)
        # The directory moves into the store when it is complete, so an interrupted build leaves no partial task.
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=self.store.directory) as staging_directory:
            draft = await self._write_draft(candidate, conversation, Path(staging_directory, candidate.task_id))
            if self.should_validate:
                report = await validate_task(self.engine, draft.directory, self.options)
                draft = draft.update_record(validation=report, validated_version=draft.compute_version())
            return self.store.add_draft(draft)

    async def _validate_if_due(self, draft: TaskDraft) -> TaskDraft:
        record = draft.record
        if not self.should_validate or record.state == "rejected":
            return draft
        version = await asyncio.to_thread(draft.compute_version)
        if record.validation and not record.validation.errors and record.validated_version == version:
            return self.store.add_draft(draft)
        report = await validate_task(self.engine, draft.directory, self.options)
        return self.store.record_validation(draft.id, report, version)

    async def _write_draft(self, candidate: Candidate, conversation: Conversation, directory: Path) -> TaskDraft:
        segment, segmentation, models = candidate.segment, candidate.segmentation, self.engine.model_client
        redacted = await prepare_conversation(conversation, self.sources, keep_files=True)
        search_result = await redact_private_values(redacted, models, self.model)
        redacted = search_result.conversation
        indices = [number - 1 for number in segment.turns]
        image_indices = [number - 1 for number in segmentation.turns_with_independent_images]
        cut = await asyncio.to_thread(cut_conversation, redacted, indices, image_indices)
        await asyncio.to_thread(write_initial_files, cut, directory)
        page_parts = await self._render_baseline(directory) if candidate.kind == "web" and cut.baseline else []
        request = await write_request(cut, candidate.kind, models, self.model)
        task_file = write_task_file(cut, request, candidate.tags, directory)
        await CriteriaDrafter(models, self.model, self.engine.resources, page_parts).draft_criteria(task_file)
        final_state = redacted.states[indices[-1] + 1]
        if segment.outcome == "accepted" and not isinstance(final_state, UnknownState):
            await asyncio.to_thread(write_reference, cut.baseline, final_state, request.deliverables, directory)
        return TaskDraft(directory, _create_record(candidate, redacted)).update_record(
            is_fully_searched=search_result.is_complete
        )

    async def _render_baseline(self, directory: Path) -> list[MessagePart]:
        """Check the baseline, save its screenshot, and return its entry page for the drafter."""
        page = await render_baseline(directory / BASELINE_DIRECTORY, self.engine, self.options.offline)
        if page is None:
            return []
        (directory / SCREENSHOT_FILE).write_bytes(page.screenshot)
        text = wrap_untrusted_text(f"The entry page, before the edit:\n\n{page.text[:_MAX_PAGE_TEXT_LENGTH]}")
        is_text_only = self.engine.model_client.get_limits(self.model).max_images == 0
        return [text] if is_text_only else [text, Media(page.screenshot, "image/jpeg")]


def _create_record(candidate: Candidate, conversation: RedactedConversation) -> DraftRecord:
    turns = [conversation.turns[number - 1] for number in candidate.turn_numbers]
    return DraftRecord(
        source=candidate.source,
        turns=candidate.turn_numbers,
        difficulty=int(candidate.segment.difficulty),
        verifiability=int(candidate.segment.verifiability),
        failure_signals=candidate.failure_signals,
        redactions=dict(conversation.redaction_counts),
        messages=tuple(
            HistoryMessage(role=role, content=content)
            for turn in turns
            for role, content in (("user", turn.message), ("assistant", "\n\n".join(turn.replies)))
        ),
    )
