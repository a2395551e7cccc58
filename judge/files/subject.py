"""The subject for delivered files: runs the task's checks, and grades each artifact against its rubric."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, cast

from pydantic import BaseModel, JsonValue

from refuto.errors import EVIDENCE_MISSING, ContentUnavailableError, JudgingError, TaskError
from refuto.evidence.documents.document_index import ContentBudget, IndexedDocument, Lookup, build_previews, run_lookups
from refuto.evidence.documents.file_formats import FAMILY_BY_SUFFIX, get_suffix
from refuto.evidence.documents.parsed_document import (
    FileLimitError,
    ParsedDocument,
    UnreadableFileError,
    truncate_to_line,
)
from refuto.evidence.documents.task_file_indexer import create_document_reader, index_task_file
from refuto.evidence.file_tree import list_files
from refuto.grading.subject import (
    CollectionResult,
    FindingKind,
    GraderRole,
    GradingInput,
    ProbeResult,
    Subject,
    SubjectContext,
)
from refuto.models.cost_estimate import PlannedCalls
from refuto.models.prompt_templates import render_prompt
from refuto.refuter.documents import DocumentProbeInput, get_criterion_text, run_document_probes
from refuto.rubrics.checks.checklist_parser import Check
from refuto.rubrics.checks.checklist_runner import CheckResult, run_checks
from refuto.rubrics.checks.path_resolution import DirectoryLayout
from refuto.rubrics.scoring.file_run_facts import FileRunFacts
from refuto.rubrics.scoring.file_task_scores import calculate_task_scores
from refuto.rubrics.tasks.file_task import Artifact, FileTask
from refuto.schema.evidence import Evidence
from refuto.schema.grading_scales import LEVEL_SCALE
from refuto.schema.run import PRIMARY_METRICS, Scores
from refuto.schema.task import Criterion
from refuto.schema.verdicts import Citation, CriterionResult, Ruling

ARTIFACT_EVIDENCE_KIND, REFERENCE_EVIDENCE_KIND = "text", "reference"
"""The evidence kinds of the text of artifacts and references."""

_REFERENCE_BUDGET = ContentBudget(max_characters=80_000, max_images=8, max_audio_clips=2)


@dataclass
class _ArtifactIndexingResult:
    """The artifacts that could not be indexed, by name and reason."""

    missing_names: list[str] = field(default_factory=list)
    skipped_names: list[str] = field(default_factory=list)
    """Artifacts with no reader that are excluded from J, which only a package judged as published does."""
    zero_score_notes: dict[str, Evidence] = field(default_factory=dict)
    """The note that explains the score of 0 of a missing or unreadable artifact."""
    corruption_notes: dict[str, str] = field(default_factory=dict)
    """Why each unreadable artifact cannot be opened, by its path."""
    errors: dict[str, JudgingError] = field(default_factory=dict)


class FileSubject(Subject[FileTask]):
    """Judges delivered files with deterministic checks and a rubric for each artifact."""

    task_type = FileTask
    scale = LEVEL_SCALE
    primary_metric = PRIMARY_METRICS["files"]
    default_sample_count = 3
    request_type = Lookup
    max_rounds: ClassVar[Mapping[GraderRole, int]] = {"judge": 5, "refuter": 5}
    finding_kinds: ClassVar[Mapping[str, FindingKind]] = {
        "contradiction": FindingKind("a figure or statement conflicts with a reference, or with the file itself."),
        "unsupported_figure": FindingKind("a figure is in no reference and cannot be worked out from them."),
        "typed_total": FindingKind("a result is typed in where a formula was asked for."),
        "formula_error": FindingKind("a formula gives an error, the wrong result, or not the value that is stored."),
        "placeholder": FindingKind("template or filler text stands where content should be."),
        "overflow": FindingKind("content runs off the slide or page, is cut off, or is covered."),
        "hidden_text": FindingKind("the credit rests on content that a reader does not see."),
        "misaligned": FindingKind("the file does only part of what the criterion asks, or something else."),
    }

    def __init__(self, task: FileTask, context: SubjectContext) -> None:
        super().__init__(task, context)
        self._probe_futures: dict[str, asyncio.Future[Mapping[str, ProbeResult]]] = {}

    async def collect_evidence(self) -> CollectionResult:
        task, context = self.task, self.context
        if not (task.checks or task.build_rubric()):
            raise TaskError("The task has no checks and no criteria. `refuto rubric draft` writes criteria.")
        directories = DirectoryLayout.detect_layout(
            context.task_directory, context.submission_directory, task.list_target_paths()
        )
        as_published = context.job.options.as_published
        cdn_directory = create_document_reader(context).cdn_directory
        checks = await run_checks(task.checks, directories, context.resources, as_published, cdn_directory)
        if unscored_checks := [check for check in checks if check.is_undecided]:
            details = " ".join(f"{check.id}: {check.detail}" for check in unscored_checks)
            raise JudgingError(f"Some checks could not be run. {details}", error_code=unscored_checks[0].error_code)
        indexing_result = await self._store_artifacts(
            [artifact for artifact in task.artifacts if artifact.criteria], directories
        )
        if not (task.is_package or as_published):
            checks = [
                _fail_if_target_is_corrupt(check, result, indexing_result.corruption_notes)
                for check, result in zip(task.checks, checks, strict=True)
            ]
        criteria = [
            criterion for criterion in task.build_rubric() if criterion.group not in indexing_result.skipped_names
        ]
        facts = FileRunFacts(
            checks=tuple(checks),
            weights=task.weights,
            check_weights=() if task.is_package or as_published else tuple(check.weight for check in checks),
            missing_artifacts=tuple(indexing_result.missing_names),
            notes=(*_describe_check_differences(checks), *_describe_unjudged_artifacts(task, indexing_result)),
        )
        zero_score_notes, artifact_errors = indexing_result.zero_score_notes, indexing_result.errors
        rulings = [
            self._build_zero_ruling(criterion, zero_score_notes[criterion.group])
            for criterion in criteria
            if criterion.group in zero_score_notes
        ]
        errors = {
            criterion.id: artifact_errors[criterion.group]
            for criterion in criteria
            if criterion.group in artifact_errors
        }
        return CollectionResult(criteria, rulings, errors, facts.to_json())

    def build_grading_inputs(self, role: GraderRole, criteria: Sequence[Criterion]) -> Sequence[GradingInput]:
        """Return one input per artifact. The references come first, so that providers can cache that prefix."""
        if self.evidence_store.filter_by_kind("sound") and not create_document_reader(self.context).supports_audio:
            message = "The archived evidence contains audio, which these models do not accept."
            raise JudgingError(message, error_code=EVIDENCE_MISSING)
        artifacts = self._get_artifacts()
        references = build_previews(
            IndexedDocument.list_by_kind(self.evidence_store, REFERENCE_EVIDENCE_KIND), _REFERENCE_BUDGET
        )
        instructions = render_prompt("judge.files", "instructions", role=role)
        grading_inputs = []
        for name in dict.fromkeys(str(criterion.group) for criterion in criteria):
            document = artifacts[name]
            other_contents = [other.contents for other in artifacts.values() if other is not document]
            background = render_prompt(
                "judge.files", "background", task=self.task, name=name, contents=document.contents.id
            )
            artifact_criteria = [criterion for criterion in criteria if criterion.group == name]
            preview = document.build_preview(ContentBudget())
            texts, images = (
                [item for item in preview if item.kind == ARTIFACT_EVIDENCE_KIND],
                [item for item in preview if item.is_image],
            )
            grading_inputs.append(
                GradingInput(
                    artifact_criteria,
                    instructions,
                    background.text,
                    [*other_contents, *preview],
                    required_evidence=[*texts, *images[:1]] if texts else images,
                    shared_evidence=references,
                )
            )
        return grading_inputs

    async def handle_requests(self, role: GraderRole, requests: Sequence[BaseModel]) -> Sequence[Evidence]:
        return await asyncio.to_thread(run_lookups, self.evidence_store, *cast(Sequence[Lookup], requests))

    def can_request(self, evidence: Evidence) -> bool:
        return evidence.kind not in ("contents", "note")

    def requires_image(self, criterion: Criterion, cited_evidence: Sequence[Evidence]) -> bool:
        """Return whether the artifact has only images, as a photograph or a scan does."""
        chunks = self._get_artifacts()[str(criterion.group)].list_evidence()
        return bool(chunks) and all(item.is_image for item in chunks)

    async def probe_criterion(self, criterion: Criterion, ruling: Ruling) -> ProbeResult:
        """Return the criterion's leads. The probes run once per artifact, for all of its criteria."""
        artifact_name = str(criterion.group)
        if artifact_name not in self._probe_futures:
            criteria = [other for other in self.task.build_rubric() if other.group == artifact_name]
            task_texts = [
                self.task.request,
                *(message.content for message in self.task.history),
                *map(get_criterion_text, criteria),
            ]
            references = IndexedDocument.list_by_kind(self.evidence_store, REFERENCE_EVIDENCE_KIND)
            probe_input = DocumentProbeInput(
                self._get_artifacts()[artifact_name],
                FAMILY_BY_SUFFIX.get(get_suffix(artifact_name)),
                references,
                "\n".join(task_texts),
            )
            self._probe_futures[artifact_name] = asyncio.ensure_future(
                asyncio.to_thread(run_document_probes, probe_input, criteria)
            )
        return (await self._probe_futures[artifact_name])[criterion.id]

    @classmethod
    def estimate_calls(cls, task: FileTask) -> Mapping[GraderRole, PlannedCalls]:
        """Assumes two replies for each artifact, with previews that fill a third of their budgets."""
        artifact_count = sum(bool(artifact.criteria) for artifact in task.artifacts)
        calls = PlannedCalls(2 * artifact_count, 30_000 if task.list_source_paths() else 18_000, 1_500)
        return {"judge": calls, "refuter": calls} if artifact_count else {}

    @classmethod
    def calculate_scores(cls, results: Sequence[CriterionResult], facts: Mapping[str, JsonValue]) -> Scores:
        run_facts = FileRunFacts.parse(facts)
        return calculate_task_scores(
            [check.passed for check in run_facts.checks], results, run_facts.weights, run_facts.check_weights
        )

    def _get_artifacts(self) -> dict[str, IndexedDocument]:
        return {
            document.contents.title: document
            for document in IndexedDocument.list_by_kind(self.evidence_store, ARTIFACT_EVIDENCE_KIND)
        }

    def _build_zero_ruling(self, criterion: Criterion, note: Evidence) -> Ruling:
        rationale = self.evidence_store.read_text(note)
        return Ruling(criterion=criterion.id, score=0, rationale=rationale, citations=(Citation(evidence=note.id),))

    async def _store_artifacts(
        self, artifacts: Sequence[Artifact], directories: DirectoryLayout
    ) -> _ArtifactIndexingResult:
        """Add the artifacts and, if any was indexed, the task's references to the evidence store."""
        result = _ArtifactIndexingResult()
        # Parse concurrently but index in order, so that equal runs produce equal prompts.
        documents = await asyncio.gather(
            *(self._parse_artifact(item, directories) for item in artifacts), return_exceptions=True
        )
        for artifact, document in zip(artifacts, documents, strict=True):
            name = artifact.name
            if document is None:
                result.missing_names.append(name)
                delivered_names = truncate_to_line(
                    ", ".join(list_files(directories.outputs)) if directories.outputs.is_dir() else "", 1000
                )
                result.zero_score_notes[name] = self.evidence_store.add_evidence(
                    "note", name, f"{name} is missing. Found: {delivered_names or 'nothing'}."
                )
            elif isinstance(document, FileLimitError):
                result.errors[name] = document.to_judging_error(name)
            elif isinstance(document, UnreadableFileError):
                note = f"{name} cannot be opened: {document}."
                result.corruption_notes[artifact.path] = note
                result.zero_score_notes[name] = self.evidence_store.add_evidence("note", name, note)
            elif isinstance(document, JudgingError):
                result.errors[name] = document
            elif isinstance(document, BaseException):
                raise document
            elif document.is_supported:
                await asyncio.to_thread(
                    IndexedDocument.index_document,
                    self.evidence_store,
                    name,
                    document,
                    ARTIFACT_EVIDENCE_KIND,
                    ["static"],
                )
            elif self.task.is_package and self.context.job.options.as_published:
                result.skipped_names.append(name)
            else:
                result.errors[name] = ContentUnavailableError(
                    f"{name} is neither text nor in a format that Refuto can read."
                )
        if absent_references := truncate_to_line(", ".join(self.task.absent_references)):
            error = JudgingError(f"The package lists references that it does not contain: {absent_references}")
            result.errors |= dict.fromkeys(self._get_artifacts(), error)
        elif self._get_artifacts():
            await self._store_references()
        return result

    async def _parse_artifact(self, artifact: Artifact, directories: DirectoryLayout) -> ParsedDocument | None:
        path = directories.resolve_path(artifact.path)
        return await create_document_reader(self.context).read_document(path) if path.exists() else None

    async def _store_references(self) -> None:
        for name in self.task.list_source_paths():
            title = f"reference {name}"
            try:
                await index_task_file(self.context.task_directory / name, title, self.context, REFERENCE_EVIDENCE_KIND)
            except UnreadableFileError as error:
                if not self.task.is_package:  # A package's workspace may contain intentionally corrupt decoy files.
                    raise TaskError(f"The task's {title} cannot be opened: {error}.") from None
                placeholder = ParsedDocument(f"It cannot be opened: {error}.")
                IndexedDocument.index_document(self.evidence_store, title, placeholder, REFERENCE_EVIDENCE_KIND)


def _fail_if_target_is_corrupt(check: Check, result: CheckResult, corruption_notes: Mapping[str, str]) -> CheckResult:
    """Fail a passed check on a corrupt artifact, such as `file_exist`, so that it earns no more than a missing one."""
    if result.passed:
        for path in check.list_target_paths():
            if note := corruption_notes.get(path):
                return result.model_copy(update={"passed": False, "status": "fail", "detail": note})
    return result


def _describe_check_differences(checks: Sequence[CheckResult]) -> Iterator[str]:
    for check in checks:
        if check.differs and (alternative_result := check.as_published or check.corrected):
            mode = "as published" if check.as_published else "without --as-published"
            outcome = "passes" if alternative_result.passed else "does not pass"
            yield f"Check {check.id} {outcome} {mode}: {alternative_result.detail}"


def _describe_unjudged_artifacts(task: FileTask, indexing_result: _ArtifactIndexingResult) -> Iterator[str]:
    for artifact in task.artifacts:
        if not artifact.criteria:
            yield f"{artifact.name} has no rubric, so it was not judged. `refuto rubric draft` writes one."
        elif artifact.name in indexing_result.skipped_names:
            yield f"{artifact.name} is in a format that has no reader, so it was not judged."
