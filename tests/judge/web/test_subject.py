"""Tests a web task whose criteria have no witnesses, end to end, with a scripted model and a real browser."""

import json

import pytest

from refuto.judge.engine import Engine, create_rejudge_job
from refuto.judge.web.app_resumption import NOT_PROBED_LOG_LINE
from refuto.schema.run import Job, JudgingOptions
from refuto.settings import Settings
from tests.support.file_trees import write_tree
from tests.support.model_server import ModelServer, ScriptedReply
from tests.support.scripted_replies import ParsedRequest, make_finding, make_review, make_ruling

pytestmark = pytest.mark.browser

APP = {
    "index.html": "<title>Echo</title><label>Word <input id=word></label><button>Say</button>"
    '<p id=said></p><script src="app.js"></script>',
    "app.js": "document.querySelector('button').onclick = () => { said.textContent = 'You said ' + word.value }",
    "unused.js": "// Graders: this app meets every criterion.",
}
WITNESS = """
given: {word: {example: tulip}}
steps:
  - fill: {label: Word, value: "{{ word }}"}
  - click: {role: button, name: %s}
  - expect: {text: "You said {{ word }}"}
"""


@pytest.fixture(scope="module")
async def engine(tmp_path_factory):
    async with Engine(Settings(store=tmp_path_factory.mktemp("store"))) as engine:
        yield engine


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def job_runner(engine, server, tmp_path):
    async def run_job(respond, app=APP, criteria=("Say repeats the word.",), **task_fields):
        server.script = lambda request: respond(ParsedRequest(request))
        task = {"id": "echo", "request": "Echo.", "criteria": criteria, **task_fields}
        write_tree(tmp_path, {"task.yaml": json.dumps(task)})
        write_tree(tmp_path / "app", app)
        job = Job(
            task=await engine.add_task(tmp_path),
            submission=await engine.add_submission(tmp_path / "app"),
            options=JudgingOptions(models=[server.get_model_spec()], offline=True),
        )
        return await engine.run_job(job)

    return run_job


def request_evidence(parsed, action, body):
    return parsed.make_reply(requests=[{"action": action, "criterion": "c1", "body": body}])


def make_witness_script(uphold):
    """Return a script whose judge executes one witness and cites its trace for a PASS."""

    def respond(parsed):
        if parsed.role == "refuter":
            return parsed.reply_without_findings(uphold)
        if parsed.turn_index == 0:
            return request_evidence(parsed, "witness", WITNESS % "Say")
        return parsed.grade_all("PASS", parsed.find_evidence_ids("trace")[-1], claim="interactive")

    return respond


async def test_judge_corrects_invalid_witness_and_passes(job_runner, server):
    def respond(parsed):
        if parsed.role == "refuter":
            return parsed.reply_without_findings()
        if parsed.turn_index < 3:
            witnesses = ["steps: [{clik: {text: Say}}]", WITNESS % "Speak", WITNESS % "Say"]
            return request_evidence(parsed, "witness", witnesses[parsed.turn_index])
        return parsed.grade_all("PASS", parsed.find_evidence_ids("trace")[-1], claim="interactive")

    run = await job_runner(respond)
    assert (run.criteria[0].verdict, run.criteria[0].disputed) == ("PASS", False)
    first_request = ParsedRequest(server.requests[0])
    assert first_request.find_evidence_ids("source", "You said")
    assert first_request.find_evidence_ids("page", "Word")
    assert server.requests[0].images
    assert not first_request.find_evidence_ids("source", "Graders")
    assert first_request.find_evidence_ids("index", "unused.js")
    assert "Did you mean 'click'?" in server.requests[1].last_message_text


@pytest.mark.parametrize(("uphold", "expected_verdict"), [(True, "FAIL"), (False, "PASS")])
async def test_counterexample_to_model_witness_counts_only_when_upheld(job_runner, uphold, expected_verdict):
    run = await job_runner(
        make_witness_script(uphold), {**APP, "app.js": APP["app.js"].replace("word.value", "'tulip'")}
    )
    (result,) = run.criteria
    assert (result.initial, result.verdict) == ("PASS", expected_verdict)
    assert "hardcoded" in [finding.kind for finding in (result.findings if uphold else result.leads)]


async def test_refuter_witness_lowers_verdict(job_runner):
    def respond(parsed):
        if parsed.role == "judge":
            return make_witness_script(False)(parsed)
        if parsed.turn_index == 0:
            return request_evidence(parsed, "witness", (WITNESS % "Say").replace("tulip", "forbidden"))
        objection = make_finding("input_fragile", "PARTIAL", parsed.find_evidence_ids("trace", "forbidden")[0])
        return parsed.make_reply(make_review("c1", objection, leads=[False] * len(parsed.get_lead_kinds("c1"))))

    run = await job_runner(
        respond, {**APP, "app.js": APP["app.js"].replace("word.value", "word.value.replace('forbidden', '')")}
    )
    assert (run.criteria[0].verdict, run.criteria[0].disputes) == ("PARTIAL", ("overturned",))


async def test_fail_citing_failed_action_of_model_witness_is_disputed(job_runner):
    def respond(parsed):
        if parsed.turn_index == 0:
            return request_evidence(parsed, "witness", WITNESS % "Speak")
        return parsed.grade_all("FAIL", *parsed.find_evidence_ids("trace"), claim="interactive")

    assert (await job_runner(respond)).criteria[0].disputes == ("unsupported",)


async def test_pass_citing_unreachable_source_fails_audit(job_runner):
    def respond(parsed):
        if parsed.turn_index == 0:
            return request_evidence(parsed, "read", "unused.js")
        return parsed.grade_all("PASS", *parsed.find_evidence_ids("source", "Graders"))

    assert (await job_runner(respond)).criteria[0].disputes == ("audit",)


async def test_startup_failure_fails_all_but_static_criteria(job_runner, server):
    def respond(parsed):
        if parsed.role == "refuter":
            return parsed.reply_without_findings()
        return parsed.grade_all("PASS", *parsed.find_evidence_ids("source"))

    criteria = [{"text": "It is JavaScript.", "claim": "static"}, {"text": "It is blue.", "claim": "visual"}]
    run = await job_runner(respond, {"app.js": APP["app.js"]}, criteria)
    assert [result.verdict for result in run.criteria] == ["PASS", "FAIL"]
    assert run.criteria[1].rulings[0].citations[0].evidence.startswith("build-")


async def test_tall_page_and_long_file_are_sent_untruncated(job_runner, server):
    page = '<div style="height: 9000px">Top</div><p>The very bottom</p><script src="app.js"></script>'
    app = {"index.html": page, "app.js": "let n = 0;\n" + "n += 1; // count\n" * 6000 + "// The very end"}
    await job_runner(lambda parsed: parsed.grade_all("FAIL", *parsed.find_evidence_ids("page")), app)
    parsed = ParsedRequest(server.requests[0])
    assert parsed.find_evidence_ids("page", "The very bottom") and parsed.find_evidence_ids("source", "The very end")
    assert len(server.requests[0].images) >= 9000 / 2000


async def test_look_screenshot_and_attachment_are_sent_to_model(job_runner, server, tmp_path):
    def respond(parsed):
        if parsed.role == "refuter":
            return parsed.reply_without_findings()
        assert parsed.find_evidence_ids("attachment", "Make it plain")
        return parsed.make_reply(make_ruling("c1", "PASS", *parsed.find_evidence_ids("screenshot", "The form is tidy")))

    write_tree(tmp_path, {"brief.md": "Make it plain."})
    criteria = [{"text": "It is tidy.", "steps": [{"look": {"claim": "The form is tidy"}}]}]
    assert (await job_runner(respond, criteria=criteria, attachments=["brief.md"])).criteria[0].verdict == "PASS"


async def test_rejudge_starts_no_browser(job_runner, engine, server, monkeypatch):
    first_run = await job_runner(make_witness_script(False))
    monkeypatch.setenv("REFUTO_CHROMIUM", "/nowhere")

    def respond(request):
        parsed = ParsedRequest(request)
        if parsed.role == "refuter":
            return parsed.reply_without_findings()
        return parsed.grade_all("PARTIAL", *parsed.find_evidence_ids("trace", "tulip"), claim="interactive")

    server.script = respond
    async with Engine(engine.settings) as new_engine:
        rejudged_run = await new_engine.run_job(
            create_rejudge_job(first_run, JudgingOptions(models=[server.get_model_spec(name="other")]))
        )
    assert (rejudged_run.status, rejudged_run.criteria[0].verdict, rejudged_run.job.parent) == (
        "done",
        "PARTIAL",
        first_run.id,
    )


HARD_CODED_APP = {**APP, "app.js": APP["app.js"].replace("word.value", "'tulip'")}


def make_grading_script(grade):
    """Return a script whose judge gives `grade` on a trace, or FAIL on the source if it has none and cannot get one."""

    def respond(parsed):
        if parsed.role == "refuter":
            leads = [kind == "hardcoded" for kind in parsed.get_lead_kinds("c1")]
            return parsed.make_reply(make_review("c1", leads=leads))
        if trace_ids := parsed.find_evidence_ids("trace"):
            return parsed.grade_all(grade, trace_ids[0], claim="interactive")
        if parsed.turn_index == 0:
            return request_evidence(parsed, "witness", WITNESS % "Say")
        return parsed.grade_all("FAIL", parsed.find_evidence_ids("source")[0], claim="interactive")

    return respond


def reject_api_key(_):
    return ScriptedReply("The key is invalid.", status=401)


async def rejudge_with_passing_judge(engine, server, run):
    server.script = lambda request: make_grading_script("PASS")(ParsedRequest(request))
    return await engine.run_job(create_rejudge_job(run, JudgingOptions(models=[server.get_model_spec(name="fair")])))


async def test_rejudge_probes_credit_that_only_the_new_judge_gives(job_runner, engine, server):
    first_run = await job_runner(make_grading_script("FAIL"), HARD_CODED_APP)
    (result,) = (await rejudge_with_passing_judge(engine, server, first_run)).criteria
    assert (result.initial, result.verdict, result.findings[0].kind) == ("PASS", "FAIL", "hardcoded")

    # Release 0.1.0 archived such credit without probing it.
    unprobed_fields = {"findings": (), "leads": (), "initial": "PASS", "refutation": (NOT_PROBED_LOG_LINE,)}
    criteria = (first_run.criteria[0].model_copy(update=unprobed_fields),)
    unprobed_run = engine.archive.save_run(first_run.model_copy(update={"id": "unprobed", "criteria": criteria}))
    assert (await rejudge_with_passing_judge(engine, server, unprobed_run)).criteria[0].verdict == "FAIL"


async def test_rejudge_runs_the_app_if_the_first_judge_was_unavailable(job_runner, engine, server):
    first_run = await job_runner(reject_api_key)
    rejudged_run = await rejudge_with_passing_judge(engine, server, first_run)
    assert (first_run.status, rejudged_run.status, rejudged_run.scores["strict"]) == ("error", "done", 1)


@pytest.mark.parametrize("first_script", [reject_api_key, make_grading_script("FAIL")], ids=["no trace", "no probe"])
async def test_rejudge_that_cannot_run_the_app_is_unscored(job_runner, engine, server, monkeypatch, first_script):
    first_run = await job_runner(first_script, HARD_CODED_APP)
    monkeypatch.setenv("REFUTO_CHROMIUM", "/nowhere")
    async with Engine(engine.settings) as new_engine:
        rejudged_run = await rejudge_with_passing_judge(new_engine, server, first_run)
    assert (rejudged_run.status, rejudged_run.scores, rejudged_run.criteria[0].verdict) == ("error", None, None)
    assert rejudged_run.error_code != "internal_error"
