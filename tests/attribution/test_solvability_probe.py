"""Tests attribution of web apps with known causes. The browser runs offline and blocks every external URL."""

import asyncio
import json

import pytest

from refuto.judge.engine import Engine, create_rejudge_job
from refuto.schema.run import Job, JudgingOptions
from refuto.settings import Settings
from tests.support.file_trees import write_tree
from tests.support.model_server import ModelServer
from tests.support.package_registry import serve_registry
from tests.support.scripted_replies import ParsedRequest

pytestmark = [pytest.mark.browser, pytest.mark.sandbox]

PAGE = "<!doctype html><title>Shop</title><h1>Shop</h1><p id=out></p>"
FORM = "<label>Name <input id=who></label><button id=go>Greet</button>"
GREET_SCRIPT = "go.onclick = () => out.textContent = 'Hello, ' + who.value"
GREETING = {
    "id": "greets",
    "text": "Greet greets by name.",
    "given": {"who": {"example": "Ann"}},
    "steps": [
        {"fill": {"label": "Name", "value": "{{ who }}"}},
        {"click": {"role": "button", "name": "Greet"}},
        {"expect": {"text": "Hello, {{ who }}"}},
    ],
}
FOOTER = {"id": "footer", "text": "There is a footer.", "steps": [{"expect": {"css": "footer"}}]}
PRESERVED_FOOTER = {**FOOTER, "preserve": True}
APP_NEEDING_NEWER_NODE = {
    "package.json": {"engines": {"node": ">=999"}, "scripts": {"build": "node --from-the-future"}}
}
APP_WITH_INVALID_MANIFEST = {"package.json": "{,}"}


def make_app(script="", html=FORM):
    return {"index.html": f"{PAGE}{html}<script>{script}</script>"}


def make_fetch_script(script, url="https://api.shop.test/products"):
    return f"fetch('{url}').then(r => r.json()).then(data => {{ data.items.forEach(console.log); {script} }})"


FETCHING_APP = make_app(make_fetch_script(""), "")
TRACKER_TAG = '<script src="https://stats.shop.test/t.js"></script>'
LIBRARY_TAG = '<script src="https://unpkg.com/%s@1.0.0/dist/greet.min.js"></script>'
LIBRARY_SCRIPT = "go.onclick = () => out.textContent = join('Hello', who.value)"

# case id: (outcome, raw graded score, adjusted graded score, criteria, baseline, submission)
CASES = {
    "submission bug": ("model_limitation", 0, 0, [GREETING], make_app(html=""), make_app("go.onclick = oops")),
    "endpoint without a stub": (
        "mixed", 0, 0, [GREETING], FETCHING_APP,
        make_app(make_fetch_script(GREET_SCRIPT, "https://api.shop.test/greetings")),
    ),
    "library without a stub": (
        "mixed", 0, 0, [GREETING], FETCHING_APP,
        make_app(LIBRARY_SCRIPT, FORM + LIBRARY_TAG % "nope"),
    ),
    "submission bug beside a blocked image": (
        "model_limitation", 0, 0, [GREETING], None,
        make_app("go.onclick = oops", FORM + "<img src=https://images.shop.test/logo.png>"),
    ),
    "hardcoded result after blocked endpoint": (
        "model_limitation", 0, 0, [GREETING], FETCHING_APP,
        make_app(make_fetch_script(GREET_SCRIPT.replace("who.value", "'Ann'"))),
    ),
    "baseline endpoint blocked": (
        "environment_blocked", 0, 1, [GREETING], FETCHING_APP, make_app(make_fetch_script(GREET_SCRIPT))
    ),
    "baseline script blocked": (
        "environment_blocked", 0, 1, [GREETING], make_app("stats.track('open')", TRACKER_TAG),
        make_app(f"stats.track('open'); {GREET_SCRIPT}", FORM + TRACKER_TAG),
    ),
    "public library blocked": (
        "environment_blocked", 0, 1, [GREETING], None,
        make_app(LIBRARY_SCRIPT, FORM + LIBRARY_TAG % "joiner"),
    ),
    "blocked criterion and unimplemented criterion": (
        "mixed", 0, 0.5, [GREETING, FOOTER], FETCHING_APP,
        make_app(make_fetch_script(GREET_SCRIPT)),
    ),
    "blocked, and input_fragile with stubs": (
        "mixed", 0, 0.5, [{**GREETING, "repeat": True}], FETCHING_APP,
        make_app(make_fetch_script(GREET_SCRIPT.replace("() => out", "() => go.onclick = out"))),
    ),
    "baseline failure and unimplemented criterion": (
        "mixed", 0, 0, [GREETING, PRESERVED_FOOTER], make_app(html=""), make_app()
    ),
    "baseline install fails": (
        "baseline_defect", 0, 0, [GREETING], APP_WITH_INVALID_MANIFEST, APP_WITH_INVALID_MANIFEST
    ),
    "baseline has no page": ("baseline_defect", 0, 0, [GREETING], {"app.js": ""}, make_app()),
    "preserved criterion fails on baseline": (
        "baseline_defect", 0.5, 0.5, [GREETING, PRESERVED_FOOTER], make_app(html=""), make_app(GREET_SCRIPT)
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
async def engine(tmp_path_factory):
    directory = tmp_path_factory.mktemp("attribution")
    async with Engine(Settings(store=directory / "store", cache_dir=directory / "cache")) as engine:
        yield engine


@pytest.fixture(scope="module")
async def registry():
    with pytest.MonkeyPatch.context() as monkeypatch:
        async with serve_registry(monkeypatch) as registry:
            registry.publish_npm("joiner", {"dist/greet.js": "join = (...words) => words.join(', ')"})
            registry.failure_statuses["unlucky"] = 503
            yield registry


@pytest.fixture(scope="module")
def case_runner(engine, registry, tmp_path_factory):
    async def run_case(criteria, baseline, submission, request="Greet the visitor.", models=()):
        tmp_path = tmp_path_factory.mktemp("case")
        task = {"id": "shop", "request": request, "criteria": criteria, **({"baseline": "base"} if baseline else {})}
        baseline_files = {f"base/{path}": content for path, content in (baseline or {}).items()}
        write_tree(tmp_path / "task", {"task.yaml": task, **baseline_files})
        job = Job(
            task=await engine.add_task(tmp_path / "task"),
            submission=await engine.add_submission(write_tree(tmp_path / "submission", submission)),
            options=JudgingOptions(offline=True, models=models),
        )
        return await engine.run_job(job)

    return run_case


@pytest.fixture(scope="module")
async def runs_by_case(case_runner):
    """The run of each case. All are judged concurrently, to verify that one run's stubs do not affect another."""
    return dict(zip(CASES, await asyncio.gather(*(case_runner(*case[3:]) for case in CASES.values())), strict=True))


@pytest.mark.parametrize("case_id", CASES)
def test_attribution_matches_expected_outcome_and_scores(runs_by_case, case_id):
    expected_outcome, raw_score, adjusted_score = CASES[case_id][:3]
    run = runs_by_case[case_id]
    assert (run.error, run.attribution_error) == (None, None)
    assert (run.attribution.outcome, run.attribution.adjusted_scores["graded"]) == (expected_outcome, adjusted_score)
    assert run.scores["graded"] == raw_score == sum(result.score for result in run.criteria) / len(run.criteria)
    assert run.attribution.evidence and set(run.attribution.evidence) <= {item.id for item in run.evidence}


async def test_score_at_threshold_is_not_attributed(case_runner):
    heading = {"text": "There is a heading.", "steps": [{"expect": {"role": "heading"}}]}
    run = await case_runner([heading] * 4 + [FOOTER], None, make_app())
    assert (run.scores["graded"], run.attribution) == (0.8, None)


async def test_endpoint_documented_in_request_is_stubbed_with_its_example(case_runner):
    request = 'GET https://api.shop.test/words gives {"hello": "Hello, "}. Use it to greet.'
    script = "fetch('https://api.shop.test/words?v=1').then(r => r.json()).then(w => go.onclick = () => %s)"
    run = await case_runner([GREETING], None, make_app(script % "out.textContent = w.hello + who.value"), request)
    assert run.attribution.credited == {"greets": 1}


async def test_stub_generation_prompt_excludes_criteria_and_submission(case_runner):
    def respond(request):
        if "body" in request.schema["properties"]:
            return {"body": json.dumps({"items": [1]})}
        return ParsedRequest(request).reply_without_findings()

    with ModelServer(respond) as server:
        submission = make_app(make_fetch_script(f"if (data.items[0]) {GREET_SCRIPT}"))
        run = await case_runner([GREETING], FETCHING_APP, submission, models=(server.get_model_spec("compatible"),))
    assert run.attribution.outcome == "environment_blocked"
    assert "api.shop.test/products" in server.requests[0].text and "reet" not in server.requests[0].text


async def test_image_stub_does_not_trigger_model_rejudge(case_runner):
    def respond(request):
        parsed = ParsedRequest(request)
        return parsed.grade_all("FAIL", *parsed.find_evidence_ids("source")[:1])

    app_with_image = make_app(html='<img src="https://pictures.shop.test/logo">')
    with ModelServer(respond) as server:
        run = await case_runner(
            ["It greets."], app_with_image, app_with_image, models=(server.get_model_spec("compatible"),)
        )
    assert run.criteria[0].blocked and run.attribution.outcome == "model_limitation"
    assert len(server.requests) == 1 and not any("with stubs" in item.title for item in run.evidence)


@pytest.mark.parametrize(
    ("script", "expected_credited"),
    [(make_fetch_script(GREET_SCRIPT), {"c1": 1}), (make_fetch_script("") + f";{GREET_SCRIPT}", {})],
    ids=["needs stub", "works without stub"],
)
async def test_improved_model_verdict_is_credited_only_if_it_needs_the_stub(case_runner, script, expected_credited):
    initial_judge_requests = []

    def fail_first_then_pass(request):
        if "body" in request.schema["properties"]:
            return {"body": '{"items": []}'}
        parsed = ParsedRequest(request)
        if parsed.role == "refuter":
            return parsed.reply_without_findings()
        if parsed.turn_index:
            return parsed.grade_all("PASS", parsed.find_evidence_ids("trace")[-1], claim="interactive")
        initial_judge_requests.append(parsed)
        if len(initial_judge_requests) == 1:
            return parsed.grade_all("FAIL", parsed.find_evidence_ids("source")[0])
        witness = json.dumps({key: GREETING[key] for key in ("given", "steps")})
        return parsed.make_reply(requests=[{"action": "witness", "criterion": "c1", "body": witness}])

    with ModelServer(fail_first_then_pass) as server:
        run = await case_runner(
            ["It greets."], FETCHING_APP, make_app(script), models=(server.get_model_spec("compatible"),)
        )
    assert (len(initial_judge_requests), run.attribution.credited) == (2, expected_credited)


async def test_restriction_is_run_error_without_attribution(case_runner):
    run = await case_runner([GREETING], make_app(html=""), APP_NEEDING_NEWER_NODE)
    assert (run.status, run.error_code, run.scores, run.attribution) == ("error", "missing_tool", None, None)
    assert "newer Node.js" in run.error


async def test_stub_probe_error_keeps_raw_score_and_omits_attribution(case_runner):
    run = await case_runner([GREETING], None, make_app(LIBRARY_SCRIPT, FORM + LIBRARY_TAG % "unlucky"))
    assert (run.status, run.scores["graded"], run.attribution) == ("done", 0, None)
    assert "registry" in run.attribution_error and run.attribution_error_code == "sandbox_failed"


async def test_attribution_evidence_earns_no_raw_credit_on_rejudge(runs_by_case, engine):
    run = runs_by_case["baseline endpoint blocked"]
    assert all(not item.proves for item in run.evidence if item.id in run.attribution.evidence)
    rejudged_run = await engine.run_job(create_rejudge_job(run, run.job.options))
    assert rejudged_run.scores == run.scores and "--live" in rejudged_run.attribution_error
    assert rejudged_run.attribution_error_code == "evidence_missing"
