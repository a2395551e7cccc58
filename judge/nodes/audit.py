"""The two audit stages: check the citations of rulings and findings, and record the outcome in the criteria.

Each node runs once more after a retry. It updates the criteria only in the pass that leaves no conversation pending.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace

from langgraph.runtime import Runtime

from refuto.audit.citations.citation_validator import Violations, audit_finding, audit_ruling
from refuto.errors import ImageLimitError, JudgingError
from refuto.judge.conversation_task import ConversationT, ConversationTask, TaskKey
from refuto.judge.criterion_state import CriterionState
from refuto.judge.judge_conversation import JudgeConversation
from refuto.judge.state import PipelineContext, PipelineState, PipelineUpdate, get_active_criteria
from refuto.refuter.model_refuter import RefuterConversation
from refuto.schema.error_info import ErrorInfo
from refuto.schema.evidence import EvidenceStore
from refuto.schema.verdicts import Finding

_NO_JUDGE_ERROR = ErrorInfo(JudgingError.error_code, "No judge was given this criterion.")


async def audit_rulings(state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
    """Audit the rulings of code and judges. This precedes refutation, so that only final rulings are probed."""
    evidence_store = runtime.context.subject.evidence_store
    tasks = _audit_tasks(state["judge_tasks"], _audit_judge, evidence_store)
    if any(task.is_pending for task in tasks.values()):
        return {"judge_tasks": tasks}

    def audit_code_rulings(criterion: CriterionState) -> list[str]:
        return [item for ruling in criterion.rulings for item in audit_ruling(ruling, evidence_store, evidence_store)]

    criteria = _record_errors(state["criteria"], tasks, audit_code_rulings)
    judges = [task.conversation for task in tasks.values()]
    # If one text-only judge finds that a criterion needs an image, only the judges that accept images rule on it.
    image_errors = {key: _describe_image_error(judge) for judge in judges for key in judge.image_criterion_ids}
    for task in tasks.values():
        for criterion_id, ruling in task.conversation.rulings.items():
            if not (criterion_id in image_errors and task.conversation.history.is_text_only):
                current = criteria[criterion_id]
                criteria[criterion_id] = replace(current, rulings=(*current.rulings, ruling))
        for criterion_id, finding in task.conversation.injection_findings.items():
            current = criteria[criterion_id]
            criteria[criterion_id] = replace(current, injection_findings=(*current.injection_findings, finding))
    for criterion_id, active in get_active_criteria(criteria).items():
        if not active.rulings:
            criteria[criterion_id] = active.record_error("judge", image_errors.get(criterion_id, _NO_JUDGE_ERROR))
    return {"judge_tasks": tasks, "criteria": criteria}


async def audit_findings(state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
    """Audit the findings of probes and refuters."""
    evidence_store = runtime.context.subject.evidence_store
    tasks = _audit_tasks(state["refuter_tasks"], _audit_refuter, evidence_store)
    if any(task.is_pending for task in tasks.values()):
        return {"refuter_tasks": tasks}

    def audit_probe_findings(criterion: CriterionState) -> list[str]:
        return _list_finding_violations(criterion.probe_findings, evidence_store, evidence_store)

    criteria = _record_errors(state["criteria"], tasks, audit_probe_findings)
    for task in tasks.values():
        for criterion_id, findings in task.conversation.findings.items():
            argument = task.conversation.arguments[criterion_id]
            current = criteria[criterion_id]
            criteria[criterion_id] = replace(current, refuter_findings=findings, refuter_argument=argument)
    return {"refuter_tasks": tasks, "criteria": criteria}


def _describe_image_error(judge: JudgeConversation) -> ErrorInfo:
    model = judge.history.grader_config.model
    message = f"The criterion needs an image, and {model} accepts none. Judge it with a model that does."
    return ErrorInfo(ImageLimitError.error_code, message)


def _audit_tasks(
    tasks: Mapping[TaskKey, ConversationTask[ConversationT]],
    audit_conversation: Callable[[ConversationT, EvidenceStore], Violations],
    evidence_store: EvidenceStore,
) -> dict[TaskKey, ConversationTask[ConversationT]]:
    """Return `tasks` with `violations` set on each one whose latest attempt was not yet audited."""
    audited_tasks = dict(tasks)
    for task_key, task in tasks.items():
        if task.violations is None:
            violations = audit_conversation(task.conversation, evidence_store)
            audited_tasks[task_key] = replace(
                task, violations={key: items for key, items in violations.items() if items}
            )
    return audited_tasks


def _audit_judge(judge: JudgeConversation, evidence_store: EvidenceStore) -> Violations:
    shown_ids = judge.history.messages.sent_evidence_ids
    violations = {key: audit_ruling(ruling, evidence_store, shown_ids) for key, ruling in judge.rulings.items()}
    for criterion_id, finding in judge.injection_findings.items():
        violations[criterion_id] += audit_finding(finding, evidence_store, shown_ids)
    return violations


def _audit_refuter(refuter: RefuterConversation, evidence_store: EvidenceStore) -> Violations:
    return {
        criterion_id: _list_finding_violations(findings, evidence_store, refuter.history.messages.sent_evidence_ids)
        for criterion_id, findings in refuter.findings.items()
    }


def _list_finding_violations(
    findings: Iterable[Finding], evidence_store: EvidenceStore, shown_ids: Container[str]
) -> list[str]:
    return [violation for finding in findings for violation in audit_finding(finding, evidence_store, shown_ids)]


def _record_errors(
    criteria: Mapping[str, CriterionState],
    tasks: Mapping[TaskKey, ConversationTask[ConversationT]],
    audit_code_output: Callable[[CriterionState], list[str]],
) -> dict[str, CriterionState]:
    """Return `criteria` with the failures and violations recorded.

    A criterion keeps its first error. The order is: failed first requests, violations in the output of code, failed
    retries, violations that remain in the conversations.
    """
    updated = dict(criteria)
    failures = [task.failure for task in tasks.values() if task.failure]

    def record_failures(from_retry: bool) -> None:
        for failure in failures:
            if (failure.stage == "audit") == from_retry:
                for criterion_id in failure.criterion_ids:
                    updated[criterion_id] = updated[criterion_id].record_error(failure.stage, failure.error)

    record_failures(from_retry=False)
    for criterion_id, active in get_active_criteria(updated).items():
        updated[criterion_id] = active.record_violations(audit_code_output(active))
    record_failures(from_retry=True)
    for task in tasks.values():
        for criterion_id, violations in (task.violations or {}).items():
            updated[criterion_id] = updated[criterion_id].record_violations(violations)
    return updated
