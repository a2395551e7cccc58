"""Analyzes the agent's trajectory: the effect of environment faults, and the kind of its main failure."""

import asyncio
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from refuto.attribution.attribution_context import AttributionContext, Cause, CauseAnalysis
from refuto.attribution.rollout_log import RolloutLog, UnresolvedFault
from refuto.errors import ModelError
from refuto.evidence.file_tree import hash_files, list_files
from refuto.evidence.submission_unpacker import unpack_submission
from refuto.models.prompt_templates import render_prompt
from refuto.rubrics.checks.path_resolution import LOGS_DIRECTORY
from refuto.schema.base_models import InputModel
from refuto.schema.model_spec import ModelSpec
from refuto.schema.rollout import Rollout

ModelFailureKind = Literal[
    "wrong_implementation", "requirement_or_context_missed", "environment_or_dependency", "other"
]
FailureKind = ModelFailureKind | Literal["budget_exhausted"]
FaultShare = Literal["none", "some", "all"]

_CAUSES_BY_FAULT_SHARE: dict[FaultShare, set[Cause]] = {
    "none": {"model"},
    "some": {"model", "environment"},
    "all": {"environment"},
}


# The field names and docstrings are sent to the model as JSON Schema, and are part of the reply cache key.
class TrajectoryReview(InputModel):
    """What went wrong."""

    reason: str
    """Two or three sentences that name the deciding steps."""
    failure: ModelFailureKind
    """The main failure."""
    faults_account_for: FaultShare
    """How much of the lost points the faults account for."""


@dataclass
class TrajectoryAnalysis(CauseAnalysis):
    """The causes and the failure kind derived from a rollout."""

    failure: FailureKind | None = None
    """None if the rollout has no trajectory."""


async def review_trajectory(context: AttributionContext, rollout: Rollout) -> TrajectoryAnalysis:
    """Analyze `rollout` with the judge model, or with fixed rules.

    The rules apply if there is no model or no trajectory, if the model call fails, or if the agent exhausted its
    budget with no unresolved fault.
    """
    rollout_log = await asyncio.to_thread(RolloutLog.from_rollout, rollout, context.read_blob)
    unresolved_faults = rollout_log.find_unresolved_faults()
    review = await asyncio.to_thread(_review_with_rules, context, rollout, rollout_log, unresolved_faults)
    author = "fixed rules"
    if context.model and rollout_log.steps and (unresolved_faults or not rollout.is_budget_exhausted):
        try:
            review = await _review_with_model(context, context.model, rollout_log, unresolved_faults)
            author = str(context.model)
        except ModelError:
            author = "fixed rules, as the model failed"
    failure: FailureKind | None = None
    if rollout_log.steps is not None:
        failure = "budget_exhausted" if rollout.is_budget_exhausted else review.failure
    fault_log = "\n".join(f"{hit.seconds:.1f} s: {hit.source} {hit.kind} {hit.target}" for hit in rollout_log.hits)
    evidence = [
        context.add_evidence(f"Review of the rollout, by {author}", f"Ending: {rollout.ending}.\n{review.reason}")
    ]
    evidence += [context.add_evidence("Faults that touched the agent", fault_log)] if fault_log else []
    evidence += [context.add_evidence("The agent's steps", rollout_log.format_steps())] if rollout_log.steps else []
    summary = (
        f"The agent did not get past {len(unresolved_faults)} failing hosts or tools, which account for "
        f"{review.faults_account_for} of the lost points."
        if unresolved_faults
        else "The rollout shows no fault that the agent did not get past."
    )
    return TrajectoryAnalysis(_CAUSES_BY_FAULT_SHARE[review.faults_account_for], [summary], evidence, failure=failure)


async def _review_with_model(
    context: AttributionContext, model: ModelSpec, rollout_log: RolloutLog, unresolved_faults: Sequence[UnresolvedFault]
) -> TrajectoryReview:
    def validate_review(reply: TrajectoryReview) -> None:
        if reply.faults_account_for != "none" and not unresolved_faults:
            raise ValueError("The fault log shows no fault that it did not get past, so answer `none`.")

    failure_summaries = [
        " ".join(
            [
                f"{result.text}: {result.verdict}.",
                *(ruling.rationale for ruling in result.rulings[:1]),
                *(finding.summary for finding in result.findings),
            ]
        )
        for result in context.results_below_max
    ]
    user_prompt = render_prompt(
        "attribution",
        "rollout",
        request=context.subject.task.request,
        losses="\n".join([*failure_summaries, f"Scores: {context.scores}"]),
        faults="\n".join(map(str, unresolved_faults)),
        trajectory=rollout_log.format_steps(),
    )
    return await context.query_model(
        model, render_prompt("attribution", "review"), user_prompt, TrajectoryReview, validate_review
    )


def _review_with_rules(
    context: AttributionContext, rollout: Rollout, rollout_log: RolloutLog, unresolved_faults: Sequence[UnresolvedFault]
) -> TrajectoryReview:
    missed_context = _detect_missed_context(context, rollout_log)
    if unresolved_faults:
        # The agent's claim that it was blocked counts only if the fault log shows a persistent fault of that target.
        is_blocked = any(
            fault.is_persistent and (rollout_log.steps is None or fault.target in rollout_log.last_message)
            for fault in unresolved_faults
        )
        reason = f"It did not get past: {'; '.join(map(str, unresolved_faults))}. {missed_context}".strip()
        return TrajectoryReview(
            reason=reason,
            failure="environment_or_dependency",
            faults_account_for="all" if is_blocked and not missed_context else "some",
        )
    failure: ModelFailureKind = "requirement_or_context_missed" if missed_context else "wrong_implementation"
    if rollout.ending == "crashed" or not (rollout_log.tool_calls or _has_new_content(context)):
        failure, missed_context = "other", "It crashed, or it used no tool and delivered nothing new."
    return TrajectoryReview(
        reason=missed_context or "It did the work, and the result falls short.",
        failure=failure,
        faults_account_for="none",
    )


def _has_new_content(context: AttributionContext) -> bool:
    """Return whether a delivered file differs from every initial file. A one-shot agent writes without tool calls."""

    def hash_contents(directory: Path) -> set[str]:
        files = list_files(directory).items()
        return {hash_files({"": path}) for name, path in files if not name.startswith(f"{LOGS_DIRECTORY}/")}

    subject_context = context.subject.context
    with tempfile.TemporaryDirectory(prefix="refuto-") as initial_directory:
        if workspace := context.subject.task.get_workspace():
            unpack_submission(subject_context.task_directory / workspace, Path(initial_directory))
        return bool(hash_contents(subject_context.submission_directory) - hash_contents(Path(initial_directory)))


def _detect_missed_context(context: AttributionContext, rollout_log: RolloutLog) -> str:
    """Describe a sign that the agent missed a requirement or used the wrong input, or return "" if there is none."""
    tool_call_text = "\n".join(rollout_log.tool_calls)
    if any(finding.kind == "misaligned" for result in context.results_below_max for finding in result.findings):
        return "It made something other than what was asked for."
    if used_decoys := [path for path in rollout_log.decoy_paths if PurePosixPath(path).name in tool_call_text]:
        return f"It used the decoy {used_decoys[0]}."
    attachments = context.subject.task.attachments
    unread_attachments = [path for path in attachments if PurePosixPath(path).name not in tool_call_text]
    if tool_call_text and unread_attachments:
        return f"No tool call names the attachment {unread_attachments[0]}."
    return ""
