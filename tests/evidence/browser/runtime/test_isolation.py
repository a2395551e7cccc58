"""Network isolation and automation hiding. The external hosts are two loopback servers that the tests start."""

import asyncio
import os
from contextlib import closing
from pathlib import Path

import pytest
from aiohttp import web

from refuto.errors import MissingToolError
from refuto.evidence.app_protocol import AppResponse
from refuto.evidence.browser import find_chromium
from refuto.evidence.browser.runtime.browser_pool import open_browser
from refuto.evidence.browser.runtime.execution_types import ExecutionOptions
from refuto.evidence.browser.runtime.external_request_policy import CdnCache, ExternalRequestPolicy
from refuto.grading.subject import ResponseStub
from tests.support.browser import InMemoryApp, run_steps

OUTPUT_HTML = "<p id=out>Nothing yet</p><script>const setOutput = text => out.textContent = text</script>"


def make_output_checks(text):
    return [{"expect": {"css": "#out", "equals": text}}]


class TrafficCounter(asyncio.Protocol, asyncio.DatagramProtocol):
    """Counts received TCP segments and UDP datagrams."""

    def __init__(self):
        self.packet_count = 0

    def data_received(self, _):
        self.packet_count += 1

    def datagram_received(self, *_):
        self.packet_count += 1


@pytest.fixture
async def blocked_server():
    loop, counter = asyncio.get_running_loop(), TrafficCounter()
    async with await loop.create_server(lambda: counter, "127.0.0.1", 0) as server:
        counter.port = server.sockets[0].getsockname()[1]
        udp_transport, _ = await loop.create_datagram_endpoint(lambda: counter, ("127.0.0.1", counter.port))
        with closing(udp_transport):
            yield counter


@pytest.fixture
async def cdn(tmp_path, blocked_server):
    async def handle_request(request):
        received_requests.append((request.method, request.path, request.headers.get("X-Secret")))
        redirects = {"/latest.js": "/lib.js", "/away.js": f"http://127.0.0.1:{blocked_server.port}/x.js"}
        if request.path in redirects:
            return web.Response(status=302, headers={"Location": redirects[request.path]})
        return web.Response(text="setOutput('from the CDN')", content_type="text/javascript")

    received_requests, runner = [], web.ServerRunner(web.Server(handle_request))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield origin, received_requests, lambda: ExternalRequestPolicy(CdnCache(tmp_path / "cdn", frozenset([origin])))
    await runner.cleanup()


@pytest.mark.browser
async def test_cross_origin_traffic_is_blocked_and_logged(browser, blocked_server, tmp_path):
    address = f"127.0.0.1:{blocked_server.port}"
    (secret := tmp_path / "secret.js").write_text("setOutput('read a file')")
    html = f"""{OUTPUT_HTML}<img src=http://{address}/img><iframe src=http://{address}/frame></iframe>
    <link rel=preconnect href=http://{address}><link rel=prefetch href=http://{address}/prefetch>
    <script src={secret.as_uri()}></script><img src=/redirect><script>
    fetch("http://localhost:{blocked_server.port}/fetch").catch(() => setOutput("refused"));
    fetch("https://{address}/tls");
    navigator.sendBeacon("http://{address}/beacon", "x");
    new WebSocket("ws://{address}/socket");
    new Worker("/worker.js");
    navigator.serviceWorker.register("/service.js");
    open("http://{address}/popup");
    const peer = new RTCPeerConnection({{iceServers: [{{urls: "stun:{address}"}},
      {{urls: "turn:{address}?transport=tcp", username: "a", credential: "b"}}]}});
    peer.createDataChannel("x");
    peer.setLocalDescription();
    try {{ new WebTransport("https://{address}/quic") }} catch {{}}
    </script>"""
    other_pages = {
        "/redirect": AppResponse(302, [("Location", f"http://{address}/redirected")]),
        "/worker.js": f"fetch('http://{address}/worker')",
        "/service.js": f"fetch('http://{address}/service')",
    }
    recording = await run_steps(
        browser, InMemoryApp(html, other_pages), [{"wait": 2000}, *make_output_checks("refused")], ExecutionOptions()
    )
    assert recording.passed
    assert blocked_server.packet_count == 0
    logged_names = {url.rpartition("/")[2] for url in recording.event_log.blocked_urls}
    assert logged_names >= {
        "img",
        "frame",
        "fetch",
        "tls",
        "beacon",
        "socket",
        "worker",
        "service",
        "popup",
        "redirected",
    }
    assert logged_names >= {"secret.js", "webrtc:"}


@pytest.mark.browser
async def test_cdn_allows_only_get_and_caches_responses(browser, cdn, blocked_server):
    origin, received_requests, make_policy = cdn
    html = f"""{OUTPUT_HTML}<script src={origin}/latest.js></script><script src={origin}/away.js></script>
    <script>fetch("{origin}/post", {{method: "POST"}})</script>"""
    for policy in (make_policy(), make_policy()):
        recording = await run_steps(browser, html, make_output_checks("from the CDN"), external_policy=policy)
        assert recording.passed_for_user
        assert set(policy.cdn_responses) == {f"{origin}/{name}.js" for name in ("latest", "lib", "away")}
        assert set(recording.event_log.blocked_urls) == {
            f"{origin}/post",
            f"http://127.0.0.1:{blocked_server.port}/x.js",
        }
    assert sorted(received_requests) == [("GET", f"/{name}.js", None) for name in ("away", "latest", "lib")]
    assert blocked_server.packet_count == 0


@pytest.mark.browser
async def test_offline_policy_blocks_cdn(browser, cdn):
    origin, received_requests, _ = cdn
    recording = await run_steps(
        browser,
        f"{OUTPUT_HTML}<script src={origin}/lib.js></script>",
        make_output_checks("from the CDN"),
        ExecutionOptions(),
    )
    assert not recording.passed
    assert (recording.event_log.resource_types, received_requests) == ({f"{origin}/lib.js": "script"}, [])


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.browser
async def test_stub_serves_cors_request(browser, scheme):
    url = f"{scheme}://api.example/rates"
    html = f"""{OUTPUT_HTML}<script>fetch("{url}?day=1",
    {{method: "PUT", headers: {{"X-Key": "1"}}, credentials: "include"}})
    .then(reply => reply.json()).then(data => setOutput(data.rate))</script>"""
    recording = await run_steps(
        browser,
        html,
        make_output_checks("1.5"),
        external_policy=ExternalRequestPolicy(stubs=[ResponseStub(url, "application/json", b'{"rate": 1.5}')]),
    )
    assert recording.passed_for_user
    assert not recording.event_log.blocked_urls


@pytest.mark.browser
async def test_page_cannot_detect_automation(browser):
    html = f"""{OUTPUT_HTML}<script>setTimeout(() => setOutput(JSON.stringify([navigator.webdriver,
      /headless/i.test(navigator.userAgent + JSON.stringify(navigator.userAgentData.brands)),
      [setTimeout, Date, Math.random].every(own => String(own).includes("[native code]")),
      Object.getOwnPropertyNames(window).filter(name => /^_|playwright/i.test(name))])), 500)</script>"""
    app = InMemoryApp(html)
    assert (await run_steps(browser, app, make_output_checks("[false,false,true,[]]"))).failure_message == ""
    assert "headless" not in repr(app.requests).lower()


@pytest.mark.browser
async def test_pool_relaunches_closed_browser():
    async with open_browser() as browser:
        browser_closed = asyncio.Event()

        async def close_browser_once(_):
            if not browser_closed.is_set():
                browser_closed.set()
                await asyncio.shield(browser._shared_pool._chromium.close())
            return AppResponse(200, [], b"fine")

        app = InMemoryApp(
            f"{OUTPUT_HTML}<script>fetch('/x').then(r => r.text()).then(setOutput)</script>", {"/x": close_browser_once}
        )
        assert (await run_steps(browser, app, make_output_checks("fine"))).passed_for_user
        assert browser_closed.is_set()


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's process table")
@pytest.mark.browser
async def test_chromium_runs_with_sandbox(browser):
    await run_steps(browser, "<p>Hello", [{"wait": 0}])
    session = await browser._shared_pool._chromium.new_browser_cdp_session()
    command = (await session.send("SystemInfo.getInfo"))["commandLine"]
    assert "--no-sandbox" not in command
    if os.geteuid() == 0:
        processes = (await session.send("SystemInfo.getProcessInfo"))["processInfo"]
        browser_pid = next(process["id"] for process in processes if process["type"] == "browser")
        assert browser_pid < 10  # Chromium runs in a separate PID namespace.


@pytest.mark.browser
async def test_static_app_runs_without_bubblewrap(monkeypatch, tmp_path):
    monkeypatch.setenv("REFUTO_CHROMIUM", str(find_chromium()))
    monkeypatch.setattr("shutil.which", lambda name: None if name == "bwrap" else str(name))
    async with open_browser() as browser:
        assert (await run_steps(browser, "<p>Hello", [{"expect": {"text": "Hello"}}])).passed_for_user


def test_find_chromium_with_invalid_path_names_setting(monkeypatch):
    monkeypatch.setenv("REFUTO_CHROMIUM", "/nowhere/chromium")
    with pytest.raises(MissingToolError, match="REFUTO_CHROMIUM"):
        find_chromium()
