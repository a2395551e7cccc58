"""Drafts a task's criteria with a model, and freezes a reviewed rubric. Submissions are never read."""

import asyncio
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Literal, TypeVar

from refuto.errors import TaskError
from refuto.evidence.documents.document_index import ContentBudget, IndexedDocument, build_previews
from refuto.evidence.documents.document_reader import DocumentReader
from refuto.evidence.documents.file_formats import get_suffix
from refuto.evidence.documents.parsed_document import ParsedDocument, UnreadableFileError
from refuto.models.client import ModelClient
from refuto.models.prompt_templates import render_prompt, wrap_untrusted_text
from refuto.rubrics.benchmarks.dumate.package_loader import get_rubric_path
from refuto.rubrics.checks.path_resolution import LOGS_DIRECTORY, get_top_directory
from refuto.rubrics.drafting.baseline_preview import build_baseline_preview
from refuto.rubrics.loaders.config_loader import read_yaml
from refuto.rubrics.loaders.yaml_editor import edit_yaml
from refuto.rubrics.task_loader import parse_task
from refuto.rubrics.tasks.file_task import Artifact, FileTask
from refuto.rubrics.tasks.web_task import WebTask
from refuto.schema.base_models import InputModel
from refuto.schema.evidence import ClaimKind, EvidenceStore
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.model_messages import Media, Message, MessagePart
from refuto.schema.model_spec import ModelSpec
from refuto.schema.task import StrippedText, Task
from refuto.utilities.atomic_write import write_file_atomically
from refuto.utilities.resource_registry import ResourceRegistry

_WINDOW_TOKENS_PER_IMAGE = 8_000
_MAX_ARTIFACT_CRITERIA = 16


# The names, fields and docstrings of the four reply classes below are sent to the model as JSON Schema.
class WebDraft(InputModel):
    """Something that the app must do or show."""

    text: StrippedText
    claim: ClaimKind
    preserve: bool
    """Whether it is about something that the app did before the edit and must still do."""


class WebDrafts(InputModel):
    criteria: list[WebDraft]


class FileDraft(InputModel):
    """One thing that the file is graded on."""

    id: StrippedText
    """One to three lower-case words, joined by hyphens."""
    text: StrippedText
    weight: Literal["1", "2", "3"]
    level_0: StrippedText
    level_1: StrippedText
    level_2: StrippedText
    level_3: StrippedText
    level_4: StrippedText


class FileDrafts(InputModel):
    criteria: list[FileDraft]


Drafts = TypeVar("Drafts", WebDrafts, FileDrafts)
CriterionEntry = dict[str, Any]
"""A criterion in its `task.yaml` form."""


@dataclass(frozen=True)
class CriteriaDrafter:
    """Adds model-written criteria to a task, leaving existing criteria unchanged."""

    models: ModelClient
    spec: ModelSpec
    resources: ResourceRegistry
    rendered_baseline: Sequence[MessagePart] = ()
    """What a web task's baseline shows in a browser, if the caller has started it."""

    async def draft_criteria(self, file: Path) -> list[CriterionEntry]:
        """Add criteria to the task at `file`, and return the new entries."""
        document = read_yaml(file)
        data = document.data if isinstance(document.data, dict) else {}
        if data.get("frozen"):
            raise TaskError(f"{file}: the rubric is frozen. Remove the `frozen` line to change it.")
        if "request" in data and not data.get("criteria") and not {"checks", "artifacts", "asks"} & set(data):
            # `WebTask` requires a criterion, so validate with a placeholder.
            placeholder_task = document.validate_as(WebTask, {**data, "criteria": ["-"]})
            return await self._draft_web_criteria(file, placeholder_task, has_criteria=False)
        task = parse_task(file)
        if isinstance(task, WebTask):
            return await self._draft_web_criteria(file, task, has_criteria=True)
        if isinstance(task, FileTask):
            return await self._draft_file_criteria(file, task)
        raise TaskError(f"{file}: only tasks about web apps and delivered files have criteria to draft.")

    async def _draft_web_criteria(self, file: Path, task: WebTask, has_criteria: bool) -> list[CriterionEntry]:
        existing = task.criteria if has_criteria else []
        context_parts = await self._build_context_parts(file.parent, task.attachments)
        if task.baseline:
            max_characters = self._create_content_budget().max_characters
            texts = await asyncio.to_thread(
                build_baseline_preview, file.parent / task.baseline, task.start, max_characters
            )
            context_parts += [*map(wrap_untrusted_text, texts), *self.rendered_baseline]
        existing_texts = [criterion.text for criterion in existing]
        drafts = await self._request_drafts(WebDrafts, "web", task, context_parts, existing_texts, artifact=None)
        used_ids = {criterion.id for criterion in existing}
        entries = [
            {"id": _reserve_unique_id(used_ids, f"c{number}"), "text": draft.text, "claim": draft.claim}
            | ({"preserve": True} if draft.preserve and task.baseline else {})
            for number, draft in enumerate(drafts.criteria, len(existing) + 1)
        ]
        edit_yaml(file, lambda data: _extend_list(data, "criteria", entries))
        return entries

    async def _draft_file_criteria(self, file: Path, task: FileTask) -> list[CriterionEntry]:
        if task.absent_references:
            raise TaskError(f"{file}: the package lacks its references, such as {task.absent_references[0]}.")
        outputs = [
            Artifact(path=path)
            for path in task.list_target_paths()
            if get_suffix(path) and get_top_directory(path) != LOGS_DIRECTORY
        ]
        if not (artifacts := task.artifacts or outputs):
            raise TaskError(f"{file}: list the files to be judged under `artifacts`.")
        context_parts = await self._build_context_parts(file.parent, task.list_source_paths())
        used_ids = {criterion.id for artifact in artifacts for criterion in artifact.criteria}
        entries_by_path = {}
        # An existing rubric in a DuMateBench package belongs to the benchmark, so it is not extended.
        for artifact in (artifact for artifact in artifacts if not (task.is_package and artifact.criteria)):
            existing = [criterion.text for criterion in artifact.criteria]
            drafts = await self._request_drafts(FileDrafts, "files", task, context_parts, existing, artifact)
            entries_by_path[artifact.path] = [_build_file_entry(draft, used_ids) for draft in drafts.criteria]
        if task.is_package:
            _write_rubric_files(file.parent, entries_by_path)
        else:
            edit_yaml(file, lambda data: _extend_artifacts(data, entries_by_path))
        return [entry for entries in entries_by_path.values() for entry in entries]

    async def _build_context_parts(self, task_directory: Path, names: Iterable[str]) -> list[MessagePart]:
        evidence_store, documents = EvidenceStore(), []
        for name in names:
            if not (task_directory / name).exists():
                raise TaskError(f"{task_directory / name} does not exist.")
            try:
                reader = DocumentReader(self.resources, self.spec.supports_audio)
                document = await reader.read_document(task_directory / name)
            except UnreadableFileError as error:
                document = ParsedDocument(f"It cannot be opened: {error}.")
            documents.append(IndexedDocument.index_document(evidence_store, name, document, "reference"))
        parts: list[MessagePart] = []
        for item in build_previews(documents, self._create_content_budget()):
            parts.append(wrap_untrusted_text(evidence_store.get_quotable_text(item)))
            parts += [] if item.is_text else [Media(evidence_store.read_bytes(item), item.media_type)]
        return parts

    def _create_content_budget(self) -> ContentBudget:
        """Return the default budget, reduced so that text and images each take about a third of the model's window."""
        limits, default_budget = self.models.get_limits(self.spec), ContentBudget()
        window = limits.context_window or sys.maxsize
        max_images = default_budget.max_images if limits.max_images is None else limits.max_images
        return ContentBudget(
            min(default_budget.max_characters, window),
            min(default_budget.max_images, max_images, window // _WINDOW_TOKENS_PER_IMAGE),
        )

    async def _request_drafts(
        self,
        reply_type: type[Drafts],
        kind: str,
        task: Task,
        context_parts: Sequence[MessagePart],
        existing: Sequence[str],
        artifact: Artifact | None,
    ) -> Drafts:
        min_count = 0 if existing else 3 if artifact else 1
        max_count = _MAX_ARTIFACT_CRITERIA if artifact else 40

        def validate_count(drafts: Drafts) -> None:
            if not min_count <= len(drafts.criteria) <= max_count:
                raise ValueError(f"Write from {min_count} to {max_count} criteria.")

        system_prompt = render_prompt("rubrics", f"draft_{kind}").text
        user_prompt = render_prompt("rubrics", "draft_request", task=task, existing=existing, artifact=artifact).text
        message = Message("user", (*context_parts, user_prompt))
        return await self.models.generate_object(
            self.spec,
            system_prompt,
            [message],
            reply_type,
            role="drafter",
            call_log=ModelCallLog(),
            validate=validate_count,
        )


def freeze_rubric(file: Path) -> str:
    """Write the rubric hash to the `frozen` key of the task at `file`, and return the hash."""
    task = parse_task(file)
    if task.frozen != (rubric_hash := task.compute_rubric_hash()):
        edit_yaml(file, lambda data: data.update(frozen=rubric_hash))
    return rubric_hash


def _reserve_unique_id(used_ids: set[str], requested_id: str) -> str:
    candidates: Iterator[str] = (requested_id if n == 1 else f"{requested_id}-{n}" for n in count(1))
    used_ids.add(criterion_id := next(criterion_id for criterion_id in candidates if criterion_id not in used_ids))
    return criterion_id


def _build_file_entry(draft: FileDraft, used_ids: set[str]) -> CriterionEntry:
    levels = {level: getattr(draft, f"level_{level}") for level in range(5)}
    criterion_id = _reserve_unique_id(used_ids, "-".join(draft.id.split())[:60])
    return {"id": criterion_id, "text": draft.text, "weight": int(draft.weight), "levels": levels}


def _extend_list(mapping: Any, key: str, entries: list[Any]) -> None:
    if mapping.get(key):
        mapping[key].extend(entries)
    else:
        mapping[key] = entries


def _extend_artifacts(data: Any, entries_by_path: dict[str, list[CriterionEntry]]) -> None:
    if not data.get("artifacts"):
        data["artifacts"] = [{"path": path} for path in entries_by_path]
    for index, entries in enumerate(entries_by_path.values()):
        if isinstance(data["artifacts"][index], str):
            data["artifacts"][index] = {"path": data["artifacts"][index]}
        _extend_list(data["artifacts"][index], "criteria", entries)


def _write_rubric_files(task_directory: Path, entries_by_path: dict[str, list[CriterionEntry]]) -> None:
    names = [get_rubric_path(path) for path in entries_by_path]
    if len(set(names)) < len(names):
        raise TaskError(
            f"{task_directory}: two outputs have one name. Give each a criteria_file in llm_judge_artifacts.json."
        )
    for name, entries in zip(names, entries_by_path.values(), strict=True):
        renamed = [
            {"description" if key == "text" else key: value for key, value in entry.items()} for entry in entries
        ]
        criteria = [{**entry, "dimension": "requirement_completeness"} for entry in renamed]
        write_file_atomically(
            task_directory / name, json.dumps({"criteria": criteria}, ensure_ascii=False, indent=2) + "\n"
        )
