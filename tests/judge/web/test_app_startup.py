"""Judges apps that need a launch plan, from the task to the archived run."""

import asyncio
import json
import os
import shutil

import pytest

from refuto.judge.engine import Engine, create_rejudge_job
from refuto.judge.web.finding_replay import replay_target, select_replay_target
from refuto.schema.run import Job, JudgingOptions
from refuto.service.reports.runs.html_report import render_report
from refuto.service.reports.terminal_output import print_run
from refuto.settings import Settings
from tests.support.file_trees import write_tree
from tests.support.model_server import ModelServer
from tests.support.scripted_replies import ParsedRequest

pytestmark = [pytest.mark.browser, pytest.mark.sandbox]

CRITERION = {"id": "ready", "text": "It says Ready.", "steps": [{"expect": {"text": "Ready"}}]}
PAGE_SERVER = """require('http').createServer((request, response) => {
  if (request.method === 'PUT') return response.end('same');
  response.setHeader('Content-Type', 'text/html').end(%s);
}).listen(5173);"""
API_SERVER = """
require('http').createServer((request, response) => {
  const {origin} = request.headers;
  if (origin === 'http://localhost:5173') response.setHeader('Access-Control-Allow-Origin', origin);
  if (request.url !== '/events') return response.end('api');
  response.setHeader('Content-Type', 'text/event-stream').write('data: event\\n\\n');
}).on('upgrade', (request, socket) => {
  const key = request.headers['sec-websocket-key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11';
  const accept = require('crypto').createHash('sha1').update(key).digest('base64');
  socket.write(`HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n`);
  socket.write(`Sec-WebSocket-Accept: ${accept}\\r\\n\\r\\n`);
  const frame = Buffer.from([0x81, request.headers.origin.length, ...Buffer.from(request.headers.origin)]);
  socket.on('error', () => {}).once('data', () => socket.write(frame));
}).listen(8000);
"""
MULTI_PORT_PAGE = """<p id=out>Waiting</p><script>
const read = (...args) => fetch(...args).then(response => response.text(), () => 'refused');
const receive = source => new Promise(resolve => {
  source.onopen = () => source.send?.('hello');
  source.onmessage = event => resolve(event.data);
  source.onerror = () => resolve('refused');
});
Promise.all([
  read('http://127.0.0.1:8000/'), read('http://localhost:5173/', {method: 'PUT'}),
  receive(new EventSource('http://localhost:8000/events')), receive(new WebSocket('ws://localhost:8000/')),
  read('http://localhost:HOST_PORT/'), receive(new WebSocket('ws://127.0.0.1:HOST_PORT/')),
]).then(results => out.textContent = results.join(' '));
</script>"""
READY_SERVER = PAGE_SERVER % "'<p>Ready'"
HIDDEN_CONNECTION = "require('net').connect(5432).on('error', () => {});"


@pytest.fixture
async def engine(tmp_path):
    async with Engine(Settings(store=tmp_path / "store", cache_dir=tmp_path / "cache")) as engine:
        yield engine


@pytest.fixture
def judge_files(engine, tmp_path):
    async def run_job(files, criterion=CRITERION, models=(), **task_fields):
        task = {"id": "app", "request": "An app.", "criteria": [criterion], **task_fields}
        job = Job(
            task=await engine.add_task(write_tree(tmp_path / "task", {"task.yaml": task})),
            submission=await engine.add_submission(write_tree(tmp_path / "submission", files)),
            options=JudgingOptions(offline=True, models=models),
        )
        return await engine.run_job(job)

    return run_job


async def test_page_reaches_all_ports_of_its_app_and_none_of_the_host(judge_files, engine):
    host_connections = []
    async with await asyncio.start_server(lambda *streams: host_connections.append(streams), "127.0.0.1") as server:
        host_port = server.sockets[0].getsockname()[1]
        page = json.dumps(MULTI_PORT_PAGE.replace("HOST_PORT", str(host_port)))
        files = {f"{name}/package.json": {"scripts": {"start": "node server.js"}} for name in ("web", "api")}
        host_request = f"fetch('http://127.0.0.1:{host_port}').catch(() => {{}})"
        files |= {"web/server.js": PAGE_SERVER % page, "api/server.js": API_SERVER + host_request}
        steps = [{"expect": {"text": "api same event http://localhost:5173 refused refused"}}]
        run = await judge_files(files, {**CRITERION, "steps": steps})
    assert (run.error, run.criteria[0].verdict, host_connections) == (None, "PASS", [])
    blocked_urls = {url for item in run.evidence for url in item.facts.get("blocked", ())}
    assert blocked_urls and all(str(host_port) in url for url in blocked_urls)
    assert "start    cd api &amp;&amp; npm run start" in render_report([run], engine.archive)


async def test_own_crash_is_fail_with_cause_in_terminal(judge_files, capsys):
    run = await judge_files({"server.js": f"undefinedHelper(); {READY_SERVER}"})
    assert (run.criteria[0].verdict, run.attribution.outcome) == ("FAIL", "model_limitation")
    print_run(run)
    assert "undefinedHelper is not defined" in capsys.readouterr().out


async def test_failed_witness_names_uncaught_error_and_failed_request(judge_files):
    page = "<p>Loading<script>fetch('/save', {method: 'POST'}).then(() => undefinedHelper())</script>"
    run = await judge_files({"index.html": page})
    _, error_line, request_line = run.criteria[0].rulings[0].rationale.splitlines()
    assert "undefinedHelper is not defined" in error_line
    assert request_line.startswith("POST /save returned 4")


@pytest.mark.skipif(not shutil.which("javac"), reason="javac is not on PATH")
@pytest.mark.parametrize(
    ("imports", "expected_error_code"), [("", None), ("import org.absent.*;", "dependency_unavailable")]
)
async def test_java_compile_error_is_fail_unless_package_is_missing(judge_files, imports, expected_error_code):
    run = await judge_files({"A.java": imports + "class A { Object server = new ServerSocket(8000); }"})
    assert run.error_code == expected_error_code
    assert expected_error_code or run.criteria[0].verdict == "FAIL"


@pytest.mark.parametrize(("stacks", "expected_verdict"), [(["python", "static"], "FAIL"), (["node"], "PASS")])
async def test_stack_that_task_does_not_allow_is_fail(judge_files, stacks, expected_verdict):
    run = await judge_files({"server.js": READY_SERVER}, stacks=stacks)
    assert run.criteria[0].verdict == expected_verdict
    assert ("stack is node" in run.criteria[0].rulings[0].rationale) == (expected_verdict == "FAIL")


async def test_unknown_plan_is_error(judge_files):
    run = await judge_files({"Program.cs": "WebApplication.Create().Run();", "static/index.html": "Ready"})
    assert (run.status, run.error_code, run.scores) == ("error", "launch_plan_unknown", None)


@pytest.mark.parametrize(
    ("code", "page", "expected_verdict"),
    [
        (HIDDEN_CONNECTION, "No rows", None),
        ("require('dns').lookup('rates.invalid', () => {});", "No rates", None),
        (HIDDEN_CONNECTION, "Ready", "PASS"),
        ("console.log('connect ECONNREFUSED 127.0.0.1:5432, EAI_AGAIN');", "No rows", "FAIL"),
    ],
)
async def test_failed_witness_is_unscored_only_after_observed_refusal(judge_files, code, page, expected_verdict):
    run = await judge_files({"server.js": PAGE_SERVER % f"(() => {{ {code} return '<p>{page}' }})()"})
    assert run.criteria[0].verdict == expected_verdict
    if expected_verdict is None:
        assert (run.status, run.error_code, run.scores) == ("error", "dependency_unavailable", None)


async def test_goto_is_relative_to_base_path_of_server(judge_files):
    server = """require('http').createServer(({url}, response) => {
      response.writeHead(url.startsWith('/shop/') ? 200 : 404, {'Content-Type': 'text/html'}).end(`<p>At ${url}.`);
    }).listen(4000)"""
    steps = [{"expect": {"text": "At /shop/."}}, {"goto": "/menu"}, {"expect": {"text": "At /shop/menu."}}]
    files = {"server.js": server, "next.config.js": "module.exports = {basePath: '/shop'}"}
    assert (await judge_files(files, {**CRITERION, "steps": steps})).criteria[0].verdict == "PASS"


async def test_disk_that_fills_during_witness_is_error(judge_files, tmp_path, monkeypatch):
    read_statistics = os.statvfs

    def report_full_after_write(path):
        is_full = any(tmp_path.glob("cache/*/scratch/*/upper/app/written"))
        return os.statvfs_result((4096, 4096, *[0] * 8)) if is_full else read_statistics(path)

    monkeypatch.setattr(os, "statvfs", report_full_after_write)
    run = await judge_files({"server.js": PAGE_SERVER % "require('fs').writeFileSync('written', '') || 'ENOSPC'"})
    assert (run.status, run.error_code, run.scores) == ("error", "disk_full", None)


async def test_model_plan_is_archived_then_replayed_and_rejudged_without_model(judge_files, engine):
    def propose_plan(request):
        if "servers" not in request.schema["properties"]:
            return ParsedRequest(request).reply_without_findings()
        assert "Start it with bin/launch." in repr(request)
        return json.dumps({"setup_commands": [], "servers": [{"directory": ".", "command": "node bin/launch"}]})

    files = {"README.md": "Start it with bin/launch.", "bin/launch": READY_SERVER, "lib/routes.js": "// http routes"}
    with ModelServer(propose_plan) as server:
        run = await judge_files(files, models=(server.get_model_spec("compatible"),))
    assert (run.error, run.criteria[0].initial, run.usage["planner"].calls) == (None, "PASS", 1)
    assert (await replay_target(engine, run, select_replay_target(run, "ready"))).holds
    rejudged_run = await engine.run_job(create_rejudge_job(run, JudgingOptions(offline=True), live=True))
    assert (rejudged_run.error, rejudged_run.criteria[0].verdict) == (None, "PASS")
