"""Tests for `refuto task validate`."""

import json

import pytest

from refuto.errors import InputError
from refuto.harness.task_validation import validate_task
from refuto.harness.transcripts.draft_store import DraftStore, TaskDraft
from refuto.judge.engine import Engine
from refuto.schema.run import JudgingOptions
from refuto.settings import Settings
from tests.support.chat_logs import write_draft
from tests.support.cli_runner import run_cli
from tests.support.file_trees import write_tree
from tests.support.model_server import ModelServer, ScriptedReply
from tests.support.scripted_replies import ParsedRequest

OFFLINE = JudgingOptions(offline=True)
BASELINE_PAGE = "<h1>Shop</h1><p>Open</p>"
REFERENCE_PAGE = f"""{BASELINE_PAGE}<footer>Contact</footer><p>Ready</p><p id=result></p>
<button onclick="result.textContent = Math.random() < 0.5 ? 'Won' : 'Lost'">Draw</button>
<label>Bill <input></label><button onclick="result.textContent = 'Total 92'">Calculate</button>"""


def make_criterion(criterion_id, *steps, **fields):
    return {"id": criterion_id, "text": criterion_id, "steps": steps, **fields}


def expect_text(text):
    return {"expect": {"text": text}}


VALID_CRITERIA = [
    make_criterion("footer", expect_text("Contact")),
    make_criterion("heading", expect_text("Shop"), preserve=True),
]


def write_web_task(directory, criteria, files=None, **fields):
    task = {"id": directory.name, "request": "Add a footer.", "baseline": "baseline", "criteria": criteria, **fields}
    default_files = {"baseline/index.html": BASELINE_PAGE, "reference/index.html": REFERENCE_PAGE}
    return write_tree(directory, {"task.yaml": task, **(default_files if files is None else files)})


def list_defects(report):
    return sorted((defect.kind, defect.criterion) for defect in report.defects)


@pytest.fixture(scope="module")
async def engine(tmp_path_factory):
    async with Engine(Settings(store=tmp_path_factory.mktemp("store"))) as engine:
        yield engine


@pytest.mark.browser
async def test_each_defect_of_a_web_task_is_named(tmp_path, engine):
    hardcoded_steps = [{"fill": {"label": "Bill", "value": "{{ bill }}"}}, {"click": {"text": "Calculate"}}]
    criteria = [
        *VALID_CRITERIA,
        make_criterion("absent", expect_text("Newsletter")),
        make_criterion("existing", expect_text("Open")),
        make_criterion("mislabelled", expect_text("Contact"), preserve=True),
        make_criterion("idle", {"click": {"text": "Draw"}}, expect_text("Ready")),
        make_criterion("random", {"click": {"text": "Draw"}}, expect_text("Won")),
        make_criterion(
            "refuted",
            *hardcoded_steps,
            expect_text("Total {{ bill + 12 }}"),
            given={"bill": {"example": 80, "min": 1, "max": 500}},
        ),
    ]
    report = await validate_task(engine, write_web_task(tmp_path, criteria), OFFLINE)
    assert list_defects(report) == [
        ("baseline_passes", "existing"),
        ("flaky", "random"),
        ("preserve_fails", "mislabelled"),
        ("reference_fails", "absent"),
        ("reference_fails", "refuted"),
        ("vacuous", "existing"),
        ("vacuous", "idle"),
    ]
    assert report.errors == ()


@pytest.mark.browser
async def test_task_without_baseline_is_tried_on_a_blank_page(tmp_path, engine):
    criteria = [*VALID_CRITERIA, make_criterion("no-error", {"expect_absent": {"text": "Error"}})]
    report = await validate_task(engine, write_web_task(tmp_path, criteria, {}, baseline=None), OFFLINE)
    assert (list_defects(report), report.has_reference) == ([("baseline_passes", "no-error")], False)


@pytest.mark.sandbox
async def test_baseline_that_does_not_start_is_a_defect(tmp_path, engine):
    task_directory = write_web_task(tmp_path, VALID_CRITERIA, {"baseline/package.json": "{"})
    assert list_defects(await validate_task(engine, task_directory, OFFLINE)) == [("baseline_broken", None)]


@pytest.mark.browser
async def test_judging_failure_is_an_error_and_not_a_defect(tmp_path, engine):
    task_directory = write_web_task(tmp_path, ["It has a footer."])
    with pytest.raises(InputError, match="needs a judge model"):
        await validate_task(engine, task_directory, OFFLINE)
    with ModelServer(lambda _: ScriptedReply("Unavailable.", status=400)) as server:
        report = await validate_task(engine, task_directory, JudgingOptions(models=(server.get_model_spec(),)))
    assert (report.defects, len(report.errors), report.is_valid) == ((), 2, False)


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("initial_name", "reference_name", "expected"),
    [
        ("input.md", "report.md", []),
        ("report.md", "report.md", [("baseline_passes", None)]),
        ("input.md", "other.md", [("reference_fails", "c1")]),
    ],
)
async def test_file_task_must_separate_reference_from_workspace(
    tmp_path, engine, initial_name, reference_name, expected
):
    def grade_highest(request):
        parsed = ParsedRequest(request)
        is_judge = parsed.role == "judge"
        return (
            parsed.grade_all("4", parsed.find_evidence_ids("text")[0]) if is_judge else parsed.reply_without_findings()
        )

    artifacts = [{"path": "report.md", "criteria": ["It has a summary."]}]
    task = {"id": "report", "request": "Write report.md.", "workspace": "inputs", "artifacts": artifacts}
    write_tree(tmp_path, {"task.yaml": task, f"inputs/{initial_name}": "Text", f"reference/{reference_name}": "Text"})
    with ModelServer(grade_highest) as server:
        report = await validate_task(engine, tmp_path, JudgingOptions(models=(server.get_model_spec(),), samples=1))
    assert (list_defects(report), report.errors) == (expected, ())


@pytest.mark.browser
def test_command_exits_with_1_and_withholds_a_built_task_that_is_defective(tmp_path):
    write_web_task(tmp_path / "tasks/valid", VALID_CRITERIA)
    write_web_task(tmp_path / "tasks/invalid", [])
    store = DraftStore(tmp_path / "tasks")
    store.add_draft(TaskDraft.load(write_draft(tmp_path / "built")))
    write_web_task(tmp_path / "tasks/built", [make_criterion("absent", expect_text("Newsletter"))])
    result = run_cli("task", "validate", "tasks", "--offline", "--json", cwd=tmp_path, status=1)
    reports = [json.loads(line) for line in result.stdout.splitlines()]
    assert {report["task"]: [defect["kind"] for defect in report["defects"]] for report in reports} == {
        "tasks/built": ["reference_fails"],
        "tasks/invalid": ["invalid"],
        "tasks/valid": [],
    }
    assert store.get_draft("built").directory == tmp_path / "tasks/.withheld/built"
