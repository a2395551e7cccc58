"""Tests the evidence that `WitnessExecutor` collects from a running app."""

import io
from contextlib import nullcontext

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from PIL import Image

from refuto.errors import JudgingError
from refuto.evidence.apps import prepare_app
from refuto.evidence.browser.evidence_facts import CdnResponseFacts
from refuto.evidence.browser.runtime.browser_pool import BrowserPool
from refuto.evidence.browser.runtime.execution_types import ReplaySpec
from refuto.evidence.browser.runtime.external_request_policy import CdnCache
from refuto.grading.subject import SubjectContext
from refuto.judge.web.witness_executor import WitnessExecutor
from refuto.rubrics.tasks.web_task import WebTask
from refuto.schema.evidence import EvidenceStore
from refuto.schema.model_spec import ModelSpec
from refuto.schema.run import Job, JudgingOptions, StoredSubmission, StoredTask
from refuto.schema.witness import Witness
from refuto.utilities.resource_registry import ResourceRegistry
from tests.support.browser import browser  # noqa: F401
from tests.support.file_trees import write_tree

pytestmark = pytest.mark.browser

SHOP_HTML = """<title>Shop</title><a href=cart.html>Cart</a><a href=blank.html>More</a><img src=https://img.example/a.png>
<p><button onclick="buy()">Buy</button><p>Tea <button class=bin onclick="this.after('Binned')"><svg width=9 height=9 />
</button></p><script src=app.js></script>"""
SHOP_SCRIPT = """function buy() {
  document.body.append("Bought \\ud800 " + Math.random());
}
function refund() {
  document.body.append("Refunded");
}
"""
TALL_HTML = "<h1>Cart</h1><div style='height:9000px'></div><p style='background:#f00;height:50px'>The end"
BUY_STEP = {"click": {"role": "button", "name": "Buy"}}


@pytest.fixture
async def executor_factory(browser, tmp_path, settings):  # noqa: F811
    resources = ResourceRegistry()

    async def create_executor(files=None, cdn=None, **task):
        write_tree(
            tmp_path / "app",
            files or {"index.html": SHOP_HTML, "app.js": SHOP_SCRIPT, "cart.html": TALL_HTML, "blank.html": "<p>"},
        )
        task = WebTask.model_validate({"id": "shop", "request": "Sell.", "criteria": ["It sells."], **task})
        job = Job(
            task=StoredTask(id="shop", kind="web", spec="", tree="", rubric_hash=""),
            submission=StoredSubmission(name="app", tree=""),
            options=JudgingOptions(offline=cdn is None, models=[ModelSpec.from_string("openai:unused")]),
        )
        evidence_store = EvidenceStore()
        await resources.get_or_open(BrowserPool, lambda: nullcontext(browser))
        if cdn:
            await resources.get_or_open(CdnCache, lambda: nullcontext(CdnCache(tmp_path / "cdn", frozenset([cdn]))))
        context = SubjectContext(job, tmp_path, tmp_path / "app", evidence_store, settings, resources, print)
        app = (await prepare_app(tmp_path / "app", task.start, settings, resources)).app
        return WitnessExecutor(task, context, app, None), evidence_store, task.criteria[0]

    yield create_executor
    await resources.aclose()


def make_witness(*steps):
    return Witness.model_validate({"steps": steps})


async def test_capture_routes_captures_every_linked_route_at_full_height(executor_factory):
    executor, evidence_store, _ = await executor_factory()
    pages = {item.title: item for item in await executor.capture_routes() if item.kind == "page"}
    assert {route: page.proves for route, page in pages.items()} == {
        "/": ("static", "visual"),
        "/cart.html": ("static", "visual"),
        "/blank.html": (),
    }
    assert pages["/"].facts["blocked"] == ["https://img.example/a.png"]
    assert 'button "Buy"' in evidence_store.read_text(pages["/"])
    assert '{"css": "button.bin"}' in evidence_store.read_text(pages["/"])
    last_tile = Image.open(io.BytesIO(evidence_store.read_bytes(evidence_store[pages["/cart.html"].pictures[-1]])))
    red, green, _ = last_tile.getpixel((600, 680))
    assert red - green > 200


async def test_equal_executions_produce_equal_evidence(executor_factory):
    async def collect_evidence():
        executor, evidence_store, criterion = await executor_factory()
        await executor.capture_routes(["/"])
        await executor.run_witness(
            criterion, make_witness(BUY_STEP, {"expect": {"text": "Bought"}}), is_model_authored=True
        )
        return list(evidence_store)

    first_evidence = await collect_evidence()
    assert first_evidence == await collect_evidence()
    assert all(item.model_dump_json() for item in first_evidence)


async def test_trace_proves_only_claims_that_its_steps_demonstrate(executor_factory):
    executor, evidence_store, criterion = await executor_factory()

    async def run_steps(*steps):
        return await executor.run_witness(criterion, make_witness(*steps), is_model_authored=True)

    passing_result = await run_steps(
        BUY_STEP, {"expect": {"text": "Bought"}}, {"look": {"claim": "A receipt is shown"}}
    )
    assert (passing_result.passed, passing_result.trace.proves) == (True, ("static", "visual", "interactive"))
    assert [(look.claim, look.evidence.id) for look in passing_result.look_screenshots] == [
        ("A receipt is shown", *passing_result.trace.facts["looks"])
    ]
    assert "Accessibility snapshot" in evidence_store.read_text(passing_result.trace)
    assert (await run_steps({"expect": {"text": "Tea"}})).trace.proves == ("static", "visual")
    assert (await run_steps({"click": {"text": "Tea"}}, {"expect": {"text": "Tea"}})).trace.proves == (
        "static",
        "visual",
    )
    failed_result = await run_steps({"click": {"text": "Sell"}})
    assert (failed_result.passed, failed_result.action_failed, failed_result.trace.proves) == (False, True, ())


async def test_probe_witness_records_unexecuted_changed_lines(executor_factory):
    executor, evidence_store, criterion = await executor_factory()
    await executor.probe_witness(
        criterion, make_witness(BUY_STEP, {"expect": {"text": "Bought"}}), is_model_authored=True
    )
    (observation,) = evidence_store.filter_by_kind("observation")
    observation_text = evidence_store.read_text(observation).replace("–", "-")
    assert "app.js" in observation_text and "not run: 4-5" in observation_text


async def test_setup_steps_run_before_witness(executor_factory):
    executor, _, criterion = await executor_factory(setup=[BUY_STEP], viewport={"width": 400, "height": 300})
    assert (
        await executor.run_witness(criterion, make_witness({"expect": {"text": "Bought"}}), is_model_authored=False)
    ).passed


async def test_invalid_selector_in_author_witness_raises_judging_error(executor_factory):
    executor, _, criterion = await executor_factory()
    with pytest.raises(JudgingError, match="cannot be executed"):
        await executor.run_witness(criterion, make_witness({"click": {"css": "a[["}}), is_model_authored=False)


async def test_cdn_responses_are_stored_and_reused_by_replay(executor_factory):
    async def serve_library(_):
        return web.Response(text="document.write('Loaded')", content_type="text/javascript")

    async with RawTestServer(serve_library) as server:
        url = str(server.make_url("/lib.js"))
        files = {"index.html": f"<body><script src={url}></script>"}
        executor, evidence_store, criterion = await executor_factory(files, cdn=url.removesuffix("/lib.js"))
        loaded_witness = make_witness({"expect": {"text": "Loaded"}})
        assert (await executor.run_witness(criterion, loaded_witness, is_model_authored=False)).passed
    (cdn_evidence,) = evidence_store.filter_by_kind("cdn")
    offline_executor, offline_store, _ = await executor_factory(files)
    body, facts = evidence_store.read_bytes(cdn_evidence), CdnResponseFacts.parse(cdn_evidence.facts)
    offline_store.add_evidence("cdn", url, body, media_type=cdn_evidence.media_type, facts=facts)
    recording = await offline_executor.replay_in_real_time(ReplaySpec(witness=loaded_witness, rounds=[{}]))
    assert recording.passed_for_user


SERVER_SCRIPT = """let visits = 0;
require("http").createServer((request, response) => {
  if (request.method === "POST") return response.writeHead(303, { Location: "/", "Set-Cookie": `n=${++visits}` }).end();
  response.setHeader("Content-Type", "text/html");
  response.end(`<form method=post><button>Buy</button></form><p>Sold ${visits}, ${request.headers.cookie}`);
}).listen(process.env.PORT);"""


@pytest.mark.sandbox
async def test_server_state_persists_within_execution_and_resets_between_executions(executor_factory):
    executor, _, criterion = await executor_factory({"server.js": SERVER_SCRIPT}, start="node server.js")
    for click_count in (2, 1):
        steps = [*[BUY_STEP] * click_count, {"expect": {"text": f"Sold {click_count}, n={click_count}"}}]
        result = await executor.run_witness(criterion, make_witness(*steps), is_model_authored=False)
        assert result.passed, result.summary
