"""Collects what the judge had for one criterion, and what a reviewer can run or download."""

from contextlib import suppress
from dataclasses import dataclass

from refuto.archive.blob_store import BlobStore
from refuto.errors import InputError
from refuto.judge.subject_registry import get_subject_class
from refuto.rubrics.benchmarks.askstream.ask_task import AskTask
from refuto.schema.evidence import Evidence, EvidenceStore
from refuto.schema.run import Run
from refuto.schema.task import Task
from refuto.schema.verdicts import CriterionResult

_DOCUMENT_ROLES = {"text": "Delivered file", "attachment": "Attachment", "reference": "Reference"}
"""The heading of each kind of indexed document."""


@dataclass(frozen=True)
class EvidenceGroup:
    """The evidence of one document, or the pages of an app."""

    role: str
    title: str
    images: list[Evidence]
    texts: list[Evidence]
    is_expanded: bool = False


@dataclass(frozen=True)
class JudgeInputs:
    """The parts of a review item's page that do not come from the criterion's result."""

    task: Task
    question: str | None
    """The user's question, if the criterion is an ask or an answer."""
    attempt: Evidence | None
    """The submitted ask or answer."""
    frames: list[Evidence]
    groups: list[EvidenceGroup]
    submitted_paths: list[str]
    can_replay: bool


def load_task(blobs: BlobStore, run: Run) -> Task:
    return get_subject_class(run.job.task.kind).task_type.model_validate_json(blobs.get_bytes(run.job.task.spec))


def list_submitted_paths(blobs: BlobStore, run: Run) -> list[str]:
    return list(blobs.list_tree_files(run.job.submission.tree)) if run.job.submission.tree else []


def collect_judge_inputs(blobs: BlobStore, run: Run, result: CriterionResult) -> JudgeInputs:
    task = load_task(blobs, run)
    criterion_evidence = [item for item in run.evidence if item.criterion == result.id]
    turns = [turn for video in task.videos for turn in video.turns] if isinstance(task, AskTask) else []
    return JudgeInputs(
        task=task,
        question=next((turn.question for turn in turns if turn.turn_id == result.id.rpartition("/")[0]), None),
        attempt=next((item for item in criterion_evidence if item.kind in ("ask", "answer")), None),
        frames=[item for item in criterion_evidence if item.kind == "frame"],
        groups=_group_evidence(run, result),
        submitted_paths=list_submitted_paths(blobs, run),
        can_replay=_has_replay_target(run, result.id),
    )


def _group_evidence(run: Run, result: CriterionResult) -> list[EvidenceGroup]:
    from refuto.evidence.documents.document_index import IndexedDocument

    evidence_store, groups = EvidenceStore(run.evidence), []
    for kind, role in _DOCUMENT_ROLES.items():
        for document in IndexedDocument.list_by_kind(evidence_store, kind):
            title, items = document.contents.title, document.list_evidence()
            images, texts = [item for item in items if item.is_image], [item for item in items if item.is_text]
            groups.append(EvidenceGroup(role, title, images, texts, kind == "attachment" or title == result.group))
    if pages := evidence_store.filter_by_kind("page"):
        screenshots = [item for item in evidence_store.filter_by_kind("screenshot") if item.criterion is None]
        groups.append(EvidenceGroup("App", "its pages as they open", screenshots, pages))
    return groups


def _has_replay_target(run: Run, criterion_id: str) -> bool:
    if run.job.task.kind == "web":
        from refuto.judge.web.finding_replay import select_replay_target

        with suppress(InputError):
            return bool(select_replay_target(run, criterion_id))
    return False
