"""Everything that a grading conversation has accumulated, of which each prompt contains as much as fits."""

import copy
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, Self

from refuto.grading.history_entry import HistoryEntry
from refuto.grading.prompt_fitting import FittedPrompt
from refuto.grading.subject import Subject
from refuto.schema.evidence import Evidence
from refuto.schema.model_messages import Media


class ConversationHistory:
    """The entries of a conversation. New entries go in the next user message."""

    def __init__(self, subject: Subject[Any], supports_audio: bool) -> None:
        self.entries: list[HistoryEntry] = []
        self.sent_evidence_ids: set[str] = set()
        """The ids of the evidence that any answered prompt contained."""
        self.withheld_image_ids: set[str] = set()
        """The ids of the images that were removed because the model accepts none."""
        self._subject = subject
        self._supports_audio = supports_audio
        self._message_index = 0
        self._visible_ids: set[str] = set()
        """The ids of the evidence that the latest prompt contained in full."""

    def copy(self, without_criteria: Collection[str]) -> Self:
        """Return an independent copy, without the evidence that was collected for `without_criteria`."""
        duplicate = copy.copy(self)
        duplicate.entries = [
            entry for entry in self.entries if not (entry.evidence and entry.evidence.criterion in without_criteria)
        ]
        duplicate.sent_evidence_ids = set(self.sent_evidence_ids)
        duplicate.withheld_image_ids = set(self.withheld_image_ids)
        return duplicate

    def append_text(self, text: str) -> None:
        """Append trusted `text`. Submitted text in it must be wrapped by `wrap_untrusted_text`."""
        if text:
            self.entries.append(HistoryEntry(self._message_index, text))

    def append_evidence(self, evidence: Iterable[Evidence], *, is_required: bool = True) -> None:
        """Append each item that is not already in the conversation, or that the latest prompt omitted.

        The model is shown `evidence` before it decides if `is_required`, and otherwise only if there is room.
        """
        items = {item.id: item for item in evidence}
        required_index = self._message_index if is_required else -1
        entries, present_ids = [], set()
        for entry in self.entries:
            if entry.evidence is None or entry.evidence.id not in items:
                entries.append(entry)
            elif entry.message_index == self._message_index or entry.evidence.id in self._visible_ids:
                entries.append(replace(entry, required_index=max(entry.required_index, required_index)))
                present_ids.add(entry.evidence.id)
        self.entries = entries + [
            self._create_entry(item, required_index) for item in items.values() if item.id not in present_ids
        ]

    def list_visible_ids(self, evidence: Iterable[Evidence]) -> list[str]:
        """Return the ids of the items of `evidence` that the latest prompt contained."""
        return [item.id for item in evidence if item.id in self._visible_ids]

    def withhold_images(self) -> None:
        """Replace each image with a statement that the model cannot be given it."""
        for index, entry in enumerate(self.entries):
            if entry.has_image and entry.evidence:
                self.withheld_image_ids.add(entry.evidence.id)
                self.entries[index] = replace(entry, media=None)

    def record_reply(self, prompt: FittedPrompt, closing_text: str, reply: str) -> None:
        """Record that `prompt` was answered, and start the next user message with its deferred entries."""
        shown_ids = {entry.evidence.id for entry in prompt.shown_entries if entry.evidence}
        hidden_entries = [*(prompt.entries[index] for index in prompt.omitted_indexes), *prompt.deferred_entries]
        self._visible_ids = shown_ids - {entry.evidence.id for entry in hidden_entries if entry.evidence}
        self.sent_evidence_ids |= shown_ids - self.withheld_image_ids
        self.entries = list(prompt.entries)
        self.append_text(closing_text)
        self.entries += [HistoryEntry(self._message_index + 1, reply), *prompt.deferred_entries]
        self._message_index += 2

    def _create_entry(self, item: Evidence, required_index: int) -> HistoryEntry:
        evidence_store = self._subject.evidence_store
        has_media = item.is_image or (item.media_type.startswith("audio/") and self._supports_audio)
        return HistoryEntry(
            self._message_index,
            evidence_store.get_quotable_text(item),
            item,
            Media(evidence_store.read_bytes(item), item.media_type) if has_media else None,
            self._subject.can_request(item),
            required_index,
        )
