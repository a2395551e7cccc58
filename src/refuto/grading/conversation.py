"""The multi-turn conversation in which a judge or refuter model examines evidence and decides on criteria."""

import copy
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, Field, create_model

from refuto.errors import ContextWindowError, ImageLimitError
from refuto.grading.conversation_history import ConversationHistory
from refuto.grading.prompt_budget import PromptBudget
from refuto.grading.prompt_fitting import MAX_PAGE_COUNT, count_min_tokens, fit_prompt
from refuto.grading.subject import GraderRole, GradingInput, Subject
from refuto.models.client import DEFAULT_OUTPUT_TOKENS, ModelClient
from refuto.models.model_limits import estimate_window_tokens
from refuto.models.prompt_templates import Prompt
from refuto.models.reply_schema import get_reply_schema
from refuto.schema.base_models import InputModel
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.model_messages import SharedPrefixEnd
from refuto.schema.model_spec import ModelSpec
from refuto.schema.task import Criterion
from refuto.schema.verdicts import Citation

_REPLY_TOKENS_PER_CRITERION = 400
_MIN_SHARED_PREFIX_BYTES = 4_000
"""Less shared evidence saves too little to be worth a cache breakpoint. It follows the background instead."""
_MORE_PAGES_TEXT = (
    "More evidence follows in the next message, and may displace what you see now. Make no requests yet. Give "
    "provisional decisions as notes to yourself, with the facts and quotes that you will need."
)
_LAST_PAGE_TEXT = "That was the last of it. Your provisional decisions do not count: give again each one that you can."


# The docstrings of `Cite` and `CriterionDecision` are sent to models as JSON Schema and determine reply cache keys.
class Cite(InputModel):
    """A pointer to evidence that you were shown."""

    evidence: str
    """Its id."""
    quote: str
    """A short passage copied exactly from it, or "" for an image or to cite the whole."""


class CriterionDecision(InputModel):
    """What a model decides about one criterion."""

    criterion: str
    """The criterion's id."""


DecisionT = TypeVar("DecisionT", bound=CriterionDecision)


def convert_citations(cites: Iterable[Cite]) -> tuple[Citation, ...]:
    """Convert a model's citations to stored citations, removing square brackets around evidence ids."""
    return tuple(Citation(evidence=cite.evidence.strip("[] "), quote=cite.quote) for cite in cites)


def format_criterion(criterion: Criterion) -> str:
    """Format `criterion` and its grade descriptions for a prompt."""
    claim = f" ({criterion.claim} claim)" if criterion.claim else ""
    levels = [f"  {grade}: {description}" for grade, description in criterion.levels.items()]
    return "\n".join([f"Criterion {criterion.id}{claim}: {criterion.text}", *levels])


@dataclass(frozen=True)
class RunContext:
    """The subject, model client and call log that all conversations of one run share."""

    subject: Subject[Any]
    model_client: ModelClient
    call_log: ModelCallLog


@dataclass(frozen=True)
class GraderConfig:
    """The role, model and sample index of one conversation."""

    role: GraderRole
    model: ModelSpec
    sample_index: int = 0


@dataclass(frozen=True)
class TextOnlyVariant(Generic[DecisionT]):
    """What changes in a conversation whose model accepts no images."""

    instructions: str
    """Appended to the system prompt."""
    decision_type: type[DecisionT]


class GradingConversation(Generic[DecisionT]):
    """A conversation in which the model requests evidence until it decides on every criterion or has no rounds left.

    Each prompt is fitted to the model's limits. Required evidence that does not fit in one prompt is sent in pages,
    which do not count as rounds.
    """

    def __init__(
        self,
        run_context: RunContext,
        grader_config: GraderConfig,
        role_prompt: Prompt,
        grading_input: GradingInput,
        decision_type: type[DecisionT],
        text_only_variant: TextOnlyVariant[DecisionT],
    ) -> None:
        self.run_context = run_context
        self.grader_config = grader_config
        self.messages = ConversationHistory(run_context.subject, grader_config.model.supports_audio)
        self._system_prompt = f"{role_prompt.text}\n\n{grading_input.instructions.text}"
        self._decision_type = decision_type
        self._text_only_variant = text_only_variant
        self._budget = PromptBudget(run_context.model_client.get_limits(grader_config.model))
        """Shared with every copy, so that the parts of a split conversation do not repeat its rejected requests."""
        run_context.call_log.prompt_versions |= {
            template.name: template.version for template in (role_prompt, grading_input.instructions)
        }
        shared_evidence, read_bytes = grading_input.shared_evidence, run_context.subject.evidence_store.read_bytes
        if sum(len(read_bytes(item)) for item in shared_evidence) >= _MIN_SHARED_PREFIX_BYTES:
            self.messages.append_evidence(shared_evidence, is_required=False)
            self.messages.append_text(SharedPrefixEnd("That is the end of the task's own files."))
        self.messages.append_text(grading_input.background)
        self.messages.append_evidence([*shared_evidence, *grading_input.evidence], is_required=False)
        self.messages.append_evidence(grading_input.required_evidence)

    @property
    def is_text_only(self) -> bool:
        """Whether the model is configured to accept no images, or has rejected them."""
        return self._budget.max_images == 0

    @property
    def max_criterion_count(self) -> float:
        """The number of decisions that fit in the part of a small window that is reserved for the reply."""
        reply_tokens = self._budget.reply_tokens
        return max(1, reply_tokens // _REPLY_TOKENS_PER_CRITERION) if reply_tokens < DEFAULT_OUTPUT_TOKENS else math.inf

    def copy(self, without_criteria: Collection[str] = ()) -> Self:
        """Return a conversation that continues from this one, without the evidence of `without_criteria`."""
        duplicate = copy.copy(self)
        duplicate.messages = self.messages.copy(without_criteria)
        return duplicate

    async def request_decisions(
        self, criterion_ids: Sequence[str], validate: Callable[[DecisionT], None], max_rounds: int | None = None
    ) -> dict[str, DecisionT]:
        """Continue the conversation until the model has decided on every criterion.

        Args:
            criterion_ids: The criteria to decide on.
            validate: Raises `ValueError` for an invalid decision. The model receives the message and replies again.
            max_rounds: The maximum number of replies. It can only lower the subject's limit for this role.

        Returns:
            The decisions, by criterion id.

        Raises:
            ContextWindowError: The conversation does not fit in the model's window even without requestable evidence.
        """
        subject, role = self.run_context.subject, self.grader_config.role
        decisions: dict[str, DecisionT] = {}
        role_limit = subject.max_rounds[role]
        round_limit = min(max_rounds or role_limit, role_limit) if subject.request_type else 1
        for remaining_rounds in reversed(range(round_limit)):
            reply = await self._run_round(_RoundRules(criterion_ids, decisions, validate, remaining_rounds))
            decisions |= {decision.criterion: decision for decision in reply.decisions}
            if not remaining_rounds or not reply.requests:
                break
            results = await subject.handle_requests(role, reply.requests)
            if repeated_ids := ", ".join(self.messages.list_visible_ids(results)):
                self.messages.append_text(f"Some results are evidence that you have already seen: {repeated_ids}.")
            self.messages.append_evidence(results)
            undecided_ids = [criterion_id for criterion_id in criterion_ids if criterion_id not in decisions]
            self.messages.append_text(f"Still undecided: {', '.join(undecided_ids) or 'none'}.")
        return decisions

    async def _run_round(self, rules: "_RoundRules[DecisionT]") -> Any:
        """Send the pages of one round, and return the reply to the last one."""
        for page_index in range(MAX_PAGE_COUNT):
            reply, is_last_page = await self._request_page_reply(rules, page_index)
            if is_last_page:
                return reply
            for decision in reply.decisions:  # An earlier round's decision is void once the model has revised it.
                rules.decisions.pop(decision.criterion, None)
        raise ContextWindowError(
            f"The evidence does not fit in {MAX_PAGE_COUNT} prompts of {self.grader_config.model}. "
            "Use a model with a larger context window or image limit."
        )

    async def _request_page_reply(self, rules: "_RoundRules[DecisionT]", page_index: int) -> tuple[Any, bool]:
        """Send one prompt, reducing it until it is accepted. Return the reply, and whether no evidence was deferred."""
        model, request_type = self.grader_config.model, self.run_context.subject.request_type
        last_page_text = rules.format_closing_text(is_paged=page_index > 0) if request_type else ""
        while True:
            system_prompt, decision_type = self._system_prompt, self._decision_type
            if self.is_text_only:
                self.messages.withhold_images()
                system_prompt += f"\n\n{self._text_only_variant.instructions}"
                decision_type = self._text_only_variant.decision_type
            reply_type = _build_reply_type(decision_type, request_type)
            closing_texts = [last_page_text, _MORE_PAGES_TEXT if request_type else ""]
            overhead_texts = [system_prompt, get_reply_schema(reply_type).instruction.text, max(closing_texts, key=len)]
            overhead_tokens = sum(map(estimate_window_tokens, overhead_texts))
            prompt = fit_prompt(self.messages.entries, self._budget, overhead_tokens, str(model))
            is_last_page = not prompt.deferred_entries
            closing_text = last_page_text if is_last_page else _MORE_PAGES_TEXT
            messages = prompt.build_messages(closing_text)
            try:
                reply = await self.run_context.model_client.generate_object(
                    model,
                    system_prompt,
                    messages,
                    reply_type,
                    role=self.grader_config.role,
                    call_log=self.run_context.call_log,
                    sample_index=self.grader_config.sample_index,
                    validate=partial(rules.validate_reply, is_last_page=is_last_page),
                    max_tokens=self._budget.reply_tokens,
                )
            except ImageLimitError as error:
                self._budget.reduce_images(error, sum(entry.has_image for entry in prompt.shown_entries))
            except ContextWindowError as error:
                min_tokens = overhead_tokens + count_min_tokens(prompt.entries)
                self._budget.reduce_tokens(error, overhead_tokens + prompt.count_tokens(), min_tokens)
            else:
                self.messages.record_reply(prompt, closing_text, reply.model_dump_json())
                return reply, is_last_page


@dataclass(frozen=True)
class _RoundRules(Generic[DecisionT]):
    """What the replies of one round must contain."""

    criterion_ids: Sequence[str]
    decisions: dict[str, DecisionT]
    """The decisions of earlier rounds that still apply."""
    validate_decision: Callable[[DecisionT], None]
    remaining_rounds: int

    def format_closing_text(self, *, is_paged: bool) -> str:
        text = "This is your last reply: decide now."
        if self.remaining_rounds:
            text = f"After this reply you have {self.remaining_rounds} more."
        return f"{_LAST_PAGE_TEXT} {text}" if is_paged else text

    def validate_reply(self, reply: Any, *, is_last_page: bool) -> None:
        reply_ids = [decision.criterion for decision in reply.decisions]
        if unknown_ids := set(reply_ids) - set(self.criterion_ids):
            raise ValueError(
                f"Decide only on {', '.join(self.criterion_ids)}. {len(unknown_ids)} of your ids are not among them."
            )
        if len(set(reply_ids)) < len(reply_ids):
            raise ValueError("Give one decision for each criterion, not several.")
        if not is_last_page:
            return
        missing_ids = [
            criterion_id
            for criterion_id in self.criterion_ids
            if criterion_id not in reply_ids and criterion_id not in self.decisions
        ]
        if missing_ids and not (self.remaining_rounds and reply.requests):
            raise ValueError(f"These criteria have no decision: {', '.join(missing_ids)}.")
        for decision in reply.decisions:
            self.validate_decision(decision)


@cache
def _build_reply_type(decision_type: type[CriterionDecision], request_type: type[BaseModel] | None) -> type[BaseModel]:
    fields: dict[str, Any] = {"decisions": list[decision_type]}  # type: ignore[valid-type]
    if request_type is None:
        return create_model("Reply", __base__=InputModel, **fields)
    requests_field = (list[request_type], Field(description="What to do before you decide on the rest."))  # type: ignore[valid-type]
    return create_model("Reply", __base__=InputModel, requests=requests_field, **fields)
