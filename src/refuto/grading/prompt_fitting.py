"""Selects the entries of a conversation that one prompt contains, within a `PromptBudget`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from refuto.errors import ContextWindowError, ImageLimitError
from refuto.grading.history_entry import HistoryEntry
from refuto.grading.prompt_budget import MIN_EVIDENCE_TOKENS, PromptBudget
from refuto.models.model_limits import estimate_window_tokens
from refuto.models.prompt_templates import wrap_untrusted_text
from refuto.schema.model_messages import Message

MAX_PAGE_COUNT = 20
"""The maximum number of prompts over which the required evidence of one round is spread."""

_OMISSION_TEXT = (
    "This evidence is not shown here, for lack of room. Request any that you need, and conclude nothing from its "
    "absence."
)
_OMISSION_TOKENS = estimate_window_tokens(_OMISSION_TEXT + wrap_untrusted_text("")) + 20


@dataclass(frozen=True)
class FittedPrompt:
    """The entries of a conversation, and those of them that one prompt contains."""

    entries: Sequence[HistoryEntry]
    omitted_indexes: frozenset[int] = frozenset()
    """The indexes in `entries` of the evidence that is only listed."""
    deferred_entries: Sequence[HistoryEntry] = ()
    """Required evidence that did not fit. It is not in `entries`, and goes in the next user message."""

    @property
    def shown_entries(self) -> list[HistoryEntry]:
        return [entry for index, entry in enumerate(self.entries) if index not in self.omitted_indexes]

    def count_tokens(self) -> int:
        """Return the size that `fit_prompt` counts against the budget."""
        shown_tokens = sum(entry.token_count for entry in self.shown_entries if entry.is_requestable)
        is_reduced = bool(self.omitted_indexes or self.deferred_entries)
        fixed_entries = [entry for entry in self.entries if is_reduced or not entry.is_requestable]
        return shown_tokens + count_min_tokens(fixed_entries)

    def build_messages(self, closing_text: str) -> tuple[Message, ...]:
        """Return the messages, each with a list of its omitted evidence. `closing_text` ends the last message."""
        messages = []
        for message_index, group in groupby(enumerate(self.entries), lambda pair: pair[1].message_index):
            entries = dict(group)
            parts = [
                part for index, entry in entries.items() if index not in self.omitted_indexes for part in entry.parts
            ]
            if lines := [entry.listing_line for index, entry in entries.items() if index in self.omitted_indexes]:
                listing = "\n".join(dict.fromkeys(lines))
                parts.append(f"{_OMISSION_TEXT}\n{wrap_untrusted_text(listing)}")
            messages.append(Message("assistant" if message_index % 2 else "user", tuple(parts)))
        if closing_text:
            messages[-1] = Message("user", (*messages[-1].parts, closing_text))
        return tuple(messages)


def count_min_tokens(entries: Sequence[HistoryEntry]) -> int:
    """Return the size of the prompt that omits every requestable entry."""
    listed_lines = {(entry.message_index, entry.listing_line) for entry in entries if entry.is_requestable}
    return (
        sum(entry.token_count for entry in entries if not entry.is_requestable)
        + sum(estimate_window_tokens(line) for _, line in listed_lines)
        + _OMISSION_TOKENS * len({message_index for message_index, _ in listed_lines})
    )


def fit_prompt(entries: Sequence[HistoryEntry], budget: PromptBudget, overhead_tokens: int, model: str) -> FittedPrompt:
    """Return all of `entries` if they fit in `budget`. Otherwise omit or defer requestable evidence.

    Args:
        entries: The conversation, which ends with a user message.
        budget: The limits of the prompt.
        overhead_tokens: The size of the system prompt, the reply schema and the closing text.
        model: The model's name, for error messages.

    Raises:
        ContextWindowError: The entries that cannot be omitted leave too little room for the required evidence.
        ImageLimitError: More than `budget.max_images` images cannot be omitted.
    """
    available_tokens = budget.max_tokens - overhead_tokens
    if sum(entry.has_image for entry in entries) <= budget.max_images and (
        available_tokens == float("inf") or sum(entry.token_count for entry in entries) <= available_tokens
    ):
        return FittedPrompt(entries)
    fixed_image_count = sum(entry.has_image for entry in entries if not entry.is_requestable)
    if (free_images := budget.max_images - fixed_image_count) < 0:
        raise ImageLimitError(
            f"{model} accepts at most {budget.max_images} images, but the criterion needs {fixed_image_count} at once."
        )
    last_index = entries[-1].message_index

    def is_required(entry: HistoryEntry) -> bool:
        return entry.is_requestable and entry.required_index == last_index

    free_tokens = available_tokens - count_min_tokens(entries)
    required_entries = list(filter(is_required, entries))
    needed_tokens = max(
        MIN_EVIDENCE_TOKENS,
        sum(entry.token_count for entry in required_entries) * 2 // MAX_PAGE_COUNT,  # Pages may be half full.
        *(entry.token_count for entry in required_entries if entry.media),
    )
    if free_tokens < needed_tokens:
        raise create_window_error(model, budget, int(budget.max_tokens - free_tokens + needed_tokens))
    entries = [
        excerpt for entry in entries for excerpt in (entry.split_text(free_tokens) if is_required(entry) else [entry])
    ]
    excluded_indexes: set[int] = set()
    is_page_full = False
    for index in _sort_by_priority(entries):
        entry = entries[index]
        is_in_order = not (is_page_full and is_required(entry))
        if is_in_order and entry.token_count <= free_tokens and entry.has_image <= free_images:
            free_tokens, free_images = free_tokens - entry.token_count, free_images - entry.has_image
        else:
            excluded_indexes.add(index)
            is_page_full |= is_required(entry)
    deferred_indexes = {index for index in excluded_indexes if is_required(entries[index])}
    kept_indexes = [index for index in range(len(entries)) if index not in deferred_indexes]
    return FittedPrompt(
        [entries[index] for index in kept_indexes],
        frozenset(new_index for new_index, index in enumerate(kept_indexes) if index in excluded_indexes),
        [
            replace(entries[index], message_index=last_index + 2, required_index=last_index + 2)
            for index in sorted(deferred_indexes)
        ],
    )


def create_window_error(model: str, budget: PromptBudget, needed_tokens: int) -> ContextWindowError:
    window = f"context window of {budget.context_window:,} tokens" if budget.context_window else "context window"
    return ContextWindowError(
        f"The {window} of {model} is too small: a prompt needs about {needed_tokens:,} tokens, and "
        f"{budget.max_tokens:,.0f} are available beside the reply. Use a model with a larger window, or raise the "
        "server's context length and any `context_window` or REFUTO_MODEL_CONTEXT_WINDOWS that you set. "
        f"{budget.last_rejection}".strip()
    )


def _sort_by_priority(entries: Sequence[HistoryEntry]) -> list[int]:
    """Return the indexes of the requestable entries: those required now, in order, then the most recently required.

    The kinds of the evidence that was never required alternate, so that pages do not displace all of the source.
    """
    kind_counts = Counter[str]()
    sort_keys = {}
    for index, entry in enumerate(entries):
        if entry.is_requestable and entry.evidence:
            is_optional = entry.required_index < 0
            kind_counts[entry.evidence.kind] += is_optional
            sort_keys[index] = (-entry.required_index, kind_counts[entry.evidence.kind] if is_optional else 0)
    return sorted(sort_keys, key=sort_keys.__getitem__)
