"""The unit of the graph's fan-out: one judge or refuter conversation, with its attempts, violations and error."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, TypeVar

from refuto.audit.citations.citation_validator import Violations, render_violations_prompt
from refuto.errors import ContextWindowError, JudgingError, ReplyTooLongError
from refuto.grading.conversation import GradingConversation
from refuto.schema.error_info import ErrorInfo, describe_error
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.verdicts import PipelineStage

MAX_ATTEMPTS = 2
"""The first request, and one retry after a failed audit."""

TaskKey = int | tuple["TaskKey", int]
"""A task's creation index. Each further part of a split task has that task's key and its own index."""

_SIZE_ERROR_CODES = (ContextWindowError.error_code, ReplyTooLongError.error_code)


class AmendableConversation(Protocol):
    """The interface shared by `JudgeConversation` and `RefuterConversation`."""

    @property
    def criterion_ids(self) -> list[str]: ...

    @property
    def history(self) -> GradingConversation[Any]: ...

    def select_criteria(self, criterion_ids: Sequence[str]) -> Self:
        """Return a conversation about only `criterion_ids`. Call it before the first request."""

    async def request_decisions(self) -> Self: ...

    async def request_amendments(self, criterion_ids: Sequence[str], user_prompt: str) -> Self: ...


ConversationT = TypeVar("ConversationT", bound=AmendableConversation)


@dataclass(frozen=True)
class ConversationFailure:
    """A failed request, and the criteria that it was about."""

    stage: PipelineStage
    criterion_ids: Sequence[str]
    error: ErrorInfo


@dataclass(frozen=True)
class ConversationTask(Generic[ConversationT]):
    """A conversation and its progress through request, audit and retry."""

    conversation: ConversationT
    attempt_count: int = 0
    violations: Violations | None = None
    """The result of auditing the latest attempt. None until it is audited."""
    failure: ConversationFailure | None = None

    @property
    def is_pending(self) -> bool:
        """Whether the conversation needs its first request or a retry."""
        return self.attempt_count == 0 or (bool(self.violations) and self.attempt_count < MAX_ATTEMPTS)

    @property
    def has_size_failure(self) -> bool:
        return self.failure is not None and self.failure.error.code in _SIZE_ERROR_CODES

    async def run_with_splitting(self, stage: PipelineStage, call_log: ModelCallLog) -> list[Self]:
        """Run one attempt. If the first is too large for the model, run one for each half of the criteria instead.

        The halves run in sequence. A single criterion that is too large fails the later ones without more calls.
        """
        criterion_ids = self.conversation.criterion_ids
        if self.attempt_count or len(criterion_ids) <= self.conversation.history.max_criterion_count:
            task = await self.run_attempt(stage, call_log)
            if self.attempt_count or len(criterion_ids) == 1 or not task.has_size_failure:
                return [task]
        middle_index = len(criterion_ids) // 2
        first_half, second_half = (
            replace(self, conversation=self.conversation.select_criteria(half_ids))
            for half_ids in (criterion_ids[:middle_index], criterion_ids[middle_index:])
        )
        tasks = await first_half.run_with_splitting(stage, call_log)
        if tasks[-1].has_size_failure and (failure := tasks[-1].failure):
            failure = replace(failure, criterion_ids=second_half.conversation.criterion_ids)
            return [*tasks, replace(second_half, attempt_count=1, failure=failure)]
        return tasks + await second_half.run_with_splitting(stage, call_log)

    async def run_attempt(self, stage: PipelineStage, call_log: ModelCallLog) -> Self:
        """Send the first request, or the retry for `violations`. A `JudgingError` is returned in `failure`."""
        conversation, failure = self.conversation, None
        criterion_ids = list(self.violations) if self.violations else conversation.criterion_ids
        try:
            if self.violations:
                user_prompt = render_violations_prompt(self.violations, call_log)
                conversation = await conversation.request_amendments(criterion_ids, user_prompt)
            else:
                conversation = await conversation.request_decisions()
        except JudgingError as error:
            failure = ConversationFailure("audit" if self.violations else stage, criterion_ids, describe_error(error))
        attempt_count = self.attempt_count + 1
        return replace(self, conversation=conversation, attempt_count=attempt_count, violations=None, failure=failure)


async def run_conversation_tasks(
    tasks: Mapping[TaskKey, ConversationTask[ConversationT]], stage: PipelineStage, call_log: ModelCallLog
) -> dict[TaskKey, ConversationTask[ConversationT]]:
    """Run one attempt of each task concurrently. An exception other than `JudgingError` cancels the others."""
    try:
        async with asyncio.TaskGroup() as group:
            attempts = {key: group.create_task(task.run_with_splitting(stage, call_log)) for key, task in tasks.items()}
    except ExceptionGroup as exception_group:
        first_exception = exception_group.exceptions[0]
    else:
        return {
            (key, part_index) if part_index else key: task
            for key, attempt in attempts.items()
            for part_index, task in enumerate(attempt.result())
        }
    raise first_exception
