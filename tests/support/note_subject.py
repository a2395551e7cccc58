"""The smallest subject there can be, for testing the graph apart from any browser or document reader."""

from typing import ClassVar

import pytest

from refuto.grading.subject import CollectionResult, FindingKind, GradingInput, ProbeResult, Subject
from refuto.judge import subject_registry
from refuto.judge.engine import Engine
from refuto.models.prompt_templates import Prompt
from refuto.schema.base_models import InputModel
from refuto.schema.grading_scales import LEVEL_SCALE, VERDICT_SCALE
from refuto.schema.run import Job, JudgingOptions
from refuto.schema.task import Criterion, Task
from refuto.schema.verdicts import Citation, Finding
from tests.support.model_server import ModelServer
from tests.support.scripted_replies import ParsedRequest


class NoteTask(Task):
    kind: ClassVar[str] = "notes"
    criteria: list[Criterion]
    probe: tuple[dict, ...] = ()
    """The findings that the probe raises against every criterion."""


class NoteLookupRequest(InputModel):
    word: str


class NoteSubject(Subject):
    """Judges one text file."""

    task_type = NoteTask
    scale = VERDICT_SCALE
    primary_metric = "mean"
    finding_kinds: ClassVar = {"stub": FindingKind("it only pretends", ("FAIL",)), "thin": FindingKind("too little")}
    request_type = NoteLookupRequest
    max_rounds: ClassVar = {"judge": 3, "refuter": 2}

    async def collect_evidence(self):
        text = (self.context.submission_directory / "note.txt").read_text(encoding="utf-8")
        self.evidence_store.add_evidence("text", "note.txt", text, proves=["static"])
        self.evidence_store.add_evidence("index", "files", "note.txt")
        return CollectionResult(self.task.criteria)

    def build_grading_inputs(self, role, criteria):
        groups = dict.fromkeys(criterion.group for criterion in criteria)
        instructions, evidence = (
            Prompt("notes", "1", "Read the note."),
            self.evidence_store.filter_by_kind("text", "index"),
        )
        return [
            GradingInput([c for c in criteria if c.group == g], instructions, self.task.request, evidence)
            for g in groups
        ]

    async def handle_requests(self, role, requests):
        return [self.evidence_store.add_evidence("trace", "a look", r.word, proves=["interactive"]) for r in requests]

    async def probe_criterion(self, criterion, ruling):
        citations = (Citation(evidence=self.evidence_store.filter_by_kind("text")[0].id),)
        return ProbeResult(
            [Finding(summary="Probed.", citations=citations, **fields) for fields in self.task.probe], ["Probed."]
        )

    @classmethod
    def calculate_scores(cls, results, facts):
        return {"mean": sum(result.score for result in results) / len(results)}


class EssayTask(NoteTask):
    kind: ClassVar[str] = "essays"


class EssaySubject(NoteSubject):
    task_type = EssayTask
    scale = LEVEL_SCALE
    default_sample_count = 3


def make_model_script(
    judge=lambda heard: heard.grade_all("PASS", *heard.find_evidence_ids("text")),
    refuter=ParsedRequest.reply_without_findings,
):
    def respond(request):
        parsed = ParsedRequest(request)
        return (judge if parsed.role == "judge" else refuter)(parsed)

    return respond


def make_grade_script(*grades):
    """Each sample gives its own grade."""
    return make_model_script(
        lambda parsed: parsed.grade_all(grades[parsed.request.seed or 0], *parsed.find_evidence_ids("text"))
    )


class EngineFixture:
    def __init__(self, engine, server, directory):
        self.engine, self.server, self.directory = engine, server, directory

    async def create_job(self, note="The sky is blue.", criteria=({"id": "a"},), probe=(), task=NoteTask, **options):
        (self.directory / "note.txt").write_text(note, encoding="utf-8")
        note_task = task(
            id="t", request="Write.", criteria=[{"text": "It is true.", **c} for c in criteria], probe=probe
        )
        return Job(
            task=await self.engine.store_task(note_task, self.directory),
            submission=await self.engine.add_submission(self.directory),
            options=JudgingOptions(**{"models": [self.server.get_model_spec()], **options}),
        )

    async def run_job(self, script, **job_fields):
        self.server.script = script
        return await self.engine.run_job(await self.create_job(**job_fields))


@pytest.fixture
async def engine_fixture(settings, tmp_path, monkeypatch):
    monkeypatch.setitem(subject_registry._SUBJECT_CLASS_PATHS, "notes", (__name__, "NoteSubject"))
    monkeypatch.setitem(subject_registry._SUBJECT_CLASS_PATHS, "essays", (__name__, "EssaySubject"))
    (tmp_path / "notes").mkdir()
    with ModelServer() as server:
        async with Engine(settings) as engine:
            yield EngineFixture(engine, server, tmp_path / "notes")
