import asyncio
from contextlib import aclosing

import pytest

from refuto.errors import SandboxError
from refuto.evidence.app_protocol import AppRequest
from refuto.evidence.apps import prepare_app
from refuto.settings import Settings
from refuto.utilities.resource_registry import ResourceRegistry
from tests.evidence.apps.app_requests import fetch_from_app
from tests.support.file_trees import write_tree

pytestmark = pytest.mark.sandbox

NODE_SERVER = """
const fs = require('fs');
let visits = 0;
require('http').createServer((request, response) => {
  if (request.url === '/die') process.exit(1);
  if (request.url === '/events') return response.write('first');
  if (request.url === '/echo') return request.on('data', data => response.end(request.headers.cookie + data));
  if (request.url === '/login') {
    return response.writeHead(302, {Location: '/', 'Set-Cookie': ['a=1', 'b=2'], 'Content-Length': 0}).end();
  }
  for (const file of ['visits', '/tmp/visits']) fs.appendFileSync(file, 'x');
  response.end(`${++visits} ${fs.readFileSync('visits')} ${fs.readFileSync('/tmp/visits')}`);
}).listen(process.env.PORT);
"""
PYTHON_SERVER = """
import os, wsgiref.simple_server, greeting
def app(environ, respond):
    respond('200 OK', [])
    return [greeting.WORDS]
wsgiref.simple_server.make_server('localhost', int(os.environ['PORT']), app).serve_forever()
"""
BUILD_BACKEND = """
import secrets, urllib.request, zipfile
def build_wheel(directory, *args, **kwargs):
    try:
        urllib.request.urlopen('%s/simple/backend/')
        state = 'online'
    except OSError:
        state = 'offline'
    with zipfile.ZipFile(f'{directory}/greeting-1.0-py3-none-any.whl', 'w') as wheel:
        wheel.writestr('greeting.py', f'WORDS = b"{state} {secrets.token_hex()}"')
        wheel.writestr('greeting-1.0.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: greeting\\nVersion: 1.0')
        wheel.writestr('greeting-1.0.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true')
        wheel.writestr('greeting-1.0.dist-info/RECORD', '')
    return 'greeting-1.0-py3-none-any.whl'
"""


async def test_instances_share_no_memory_or_files(app_factory):
    preparation = await app_factory({"server.js": NODE_SERVER}, "node server.js")
    async with preparation.app.open() as instance:
        assert [(await instance.fetch(AppRequest("GET", "/"))).body for _ in range(2)] == [b"1 x x", b"2 xx xx"]
        other_responses = await asyncio.gather(fetch_from_app(preparation), fetch_from_app(preparation))
    assert {response.body for response in (*other_responses, await fetch_from_app(preparation))} == {b"1 x x"}


async def test_requests_and_responses_are_forwarded_unchanged(app_factory):
    async with (await app_factory({"server.js": NODE_SERVER}, "node server.js &")).app.open() as instance:
        login_response = await instance.fetch(AppRequest("GET", "/login"))
        assert login_response.status == 302
        assert [value for name, value in login_response.headers if name == "Set-Cookie"] == ["a=1", "b=2"]
        assert (await instance.fetch(AppRequest("POST", "/echo", [("Cookie", "c=3")], b"!"))).body == b"c=3!"
        assert await anext((await instance.fetch(AppRequest("GET", "/events"))).body) == b"first"
        assert [(await instance.fetch(AppRequest("GET", path))).status for path in ("/die", "/")] == [502, 502]


async def test_install_and_build_run_once_even_if_start_command_repeats_them(app_factory, registry):
    registry.publish_npm("greeting", {"index.js": "module.exports = 'hello'"})
    server = (
        "require('http').createServer((_, r) => r.end(require('greeting') + fs.readFileSync('built'))).listen(3000)"
    )
    scripts = {"build": "printf once >> built", "start": f'node -e "{server}"'}
    files = {"package.json": {"scripts": scripts, "dependencies": {"greeting": "1"}}}
    for start_command in ("npm install && npm run build && npm start", None):
        assert (await fetch_from_app(await app_factory(files, start_command))).body == b"helloonce"


@pytest.mark.parametrize(
    ("start_command", "expected_message"), [("node -e 'oops()'", "oops is not defined"), ("sleep 60", "did not listen")]
)
async def test_server_startup_failure_returns_log(app_factory, monkeypatch, start_command, expected_message):
    monkeypatch.setenv("REFUTO_START_SECONDS", "2" if "sleep" in start_command else "60")
    preparation = await app_factory({}, start_command)
    assert (preparation.app, preparation.restriction) == (None, None) and expected_message in preparation.log


async def test_npx_package_in_start_command_is_installed(app_factory, registry):
    registry.publish_npm("host", {"cli.js": f"#!/usr/bin/env node\n{NODE_SERVER}"}, bin={"host": "cli.js"})
    assert (await fetch_from_app(await app_factory({}, "npx -y host"))).body == b"1 x x"


async def test_closing_resources_deletes_instance_directories(tmp_path):
    async with aclosing(ResourceRegistry()) as resources:
        app_directory = write_tree(tmp_path / "app", {"server.js": NODE_SERVER})
        settings = Settings(cache_dir=tmp_path / "cache")
        await fetch_from_app(await prepare_app(app_directory, "node server.js", settings, resources))
    assert list(tmp_path.glob("cache/*/scratch/*")) == []


async def test_python_requirements_install_from_operator_index(app_factory, registry):
    registry.publish_python("greeting", "WORDS = b'hello'")
    requirements = f"--index-url {registry.url}/submitted-index\r\ngreeting==1.0  # pinned\r\n".encode("utf-16")
    files = {"app.py": PYTHON_SERVER, "requirements.txt": requirements}
    preparation = await app_factory(files, "pip install -r requirements.txt && python app.py")
    assert (await fetch_from_app(preparation)).body == b"hello"
    assert not any("submitted-index" in request.path for request in registry.requests)


async def test_source_distribution_is_built_offline_for_each_submission(app_factory, registry):
    registry.publish_python("backend", BUILD_BACKEND % registry.url)
    pyproject = "[build-system]\nrequires = ['backend']\nbuild-backend = 'backend'"
    registry.publish_python_source("greeting", {"pyproject.toml": pyproject})
    files = {"app.py": PYTHON_SERVER, "requirements.txt": "greeting"}
    bodies = [(await fetch_from_app(await app_factory({**files, name: ""}))).body for name in ("first", "second")]
    assert bodies[0] != bodies[1] and all(body.startswith(b"offline") for body in bodies)


async def test_index_outage_raises(app_factory, registry):
    registry.failure_statuses[""] = 500
    with pytest.raises(SandboxError, match="registry"):
        await app_factory({"app.py": PYTHON_SERVER, "requirements.txt": "greeting"}, "python app.py")


@pytest.mark.parametrize("port", ["4321", "0", "4321, '::1'"])
async def test_server_on_any_port_is_found(app_factory, port):
    preparation = await app_factory({"server.js": NODE_SERVER.replace("process.env.PORT", port)})
    assert [(await fetch_from_app(preparation)).body for _ in range(2)] == [b"1 x x"] * 2


async def test_port_with_page_is_entry_and_probe_leaves_no_state(app_factory):
    server = """
    const http = require('http');
    let visits = 0;
    http.createServer((_, response) => response.end('{}')).listen(4000);
    http.createServer((_, r) => r.setHeader('Content-Type', 'text/html').end(`<p>${++visits}`)).listen(5000);
    """
    assert (await fetch_from_app(await app_factory({"server.js": server}))).body == b"<p>1"


async def test_crash_of_one_of_several_servers_fails_with_its_log(app_factory):
    manifest = {"scripts": {"start": "node server.js"}}
    files = {f"{name}/package.json": manifest for name in ("web", "api")}
    preparation = await app_factory({**files, "web/server.js": NODE_SERVER, "api/server.js": "oops()"})
    assert (preparation.app, preparation.restriction) == (None, None) and "oops is not defined" in preparation.log


@pytest.mark.parametrize(
    ("response_code", "expected_text"),
    [
        ("readFileSync(['share', 'index'].join('/') + '.ht' + 'ml', 'utf8').replace('SLOT', 'filled')", b"filled"),
        ("'<p>API is up'", b"SLOT"),
    ],
)
async def test_page_is_served_statically_only_if_no_server_serves_it(app_factory, response_code, expected_text):
    server = f"""const {{readFileSync}} = require('fs');
    require('http').createServer((_, r) => r.setHeader('Content-Type', 'text/ht' + 'ml')
      .end({response_code})).listen(4000)"""
    page = "<title>Word counter</title><form><label>Text <input></label><button>Count</button></form><p>SLOT"
    preparation = await app_factory({"server.js": server, "share/index.html": page})
    assert preparation.plan.static_page and expected_text in (await fetch_from_app(preparation)).body
