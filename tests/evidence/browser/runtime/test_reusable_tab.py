"""Tab reuse: each run must start in the same state as in a new tab."""

import asyncio

import pytest

from refuto.evidence.app_protocol import AppResponse
from refuto.evidence.browser.runtime.browser_pool import open_browser
from refuto.evidence.browser.runtime.execution_types import ExecutionOptions
from refuto.evidence.browser.settings import BrowserSettings
from tests.support.browser import HTML_HEAD, InMemoryApp, run_steps

pytestmark = pytest.mark.browser

OUTPUT_HTML = "<p id=out>Nothing yet</p><script>const setOutput = text => out.textContent = text</script>"
CLICK_GO = {"click": {"text": "Go"}}


def make_output_checks(text):
    return [{"expect": {"css": "#out", "equals": text}}]


@pytest.fixture(scope="module")
async def single_tab_pool():
    async with open_browser(BrowserSettings(browser_tabs=1)) as pool:
        yield pool


@pytest.fixture(params=[[], [("X-Own", "1")]], ids=["idle_page", "navigation"])
async def app_factory(request, single_tab_pool):
    """Return a function that builds an app. An extra header forces a navigation instead of using the idle page."""
    await run_steps(single_tab_pool, "<p>Hello", [{"wait": 0}], ExecutionOptions())  # A new tab always navigates.
    headers = [("Content-Type", "text/html; charset=utf-8"), *request.param]
    return lambda html, others=None: InMemoryApp(
        AppResponse(200, headers, (HTML_HEAD + OUTPUT_HTML + html).encode()), others
    )


async def test_reset_clears_storage_cache_history_and_viewport(single_tab_pool):
    writer_html = """<button>Go</button><script>
    const store = () => { localStorage.a = sessionStorage.a = name = "x"; document.cookie = "a=1; max-age=999"; };
    onpagehide = store;
    document.querySelector("button").onclick = async () => {
      store(); history.pushState(0, "", "/x"); await fetch("/cookie"); await fetch("/cached");
      await (await caches.open("c")).put("/a", new Response("x"));
      await (await navigator.storage.getDirectory()).getFileHandle("f", {create: true});
      indexedDB.open("d").onsuccess = () => setOutput("stored");
    }</script>"""
    reader_html = """<script>(async () => setOutput(JSON.stringify([localStorage.length, sessionStorage.length, name,
      document.cookie, history.length, await caches.keys(), await indexedDB.databases(),
      await (await fetch("/cached")).text(),
      await Array.fromAsync((await navigator.storage.getDirectory()).keys()),
      await navigator.serviceWorker.getRegistrations(), innerWidth])))()</script>"""
    cache_headers = [("Cache-Control", "max-age=99999")]
    writer_pages = {
        "/cookie": AppResponse(200, [("Set-Cookie", "b=1; HttpOnly")]),
        "/cached": AppResponse(200, cache_headers, b"old"),
    }
    worker_html = "<script>navigator.serviceWorker.register('/sw.js').then(() => setOutput('stored'))</script>"
    steps = [{"viewport": {"width": 400, "height": 400}}, {"click": {"text": "Go"}}, *make_output_checks("stored")]
    for html, writer_steps in ((writer_html, steps), (worker_html, make_output_checks("stored"))):
        recording = await run_steps(
            single_tab_pool, InMemoryApp(OUTPUT_HTML + html, writer_pages | {"/sw.js": ""}), writer_steps
        )
        assert recording.passed_for_user
        reader_app = InMemoryApp(OUTPUT_HTML + reader_html, {"/cached": AppResponse(200, cache_headers, b"new")})
        recording = await run_steps(
            single_tab_pool, reader_app, make_output_checks('[0,0,"","",2,[],[],"new",[],[],1280]')
        )
        assert recording.failure_message == ""
        assert not [value for request in reader_app.requests for name, value in request.headers if name == "Cookie"]


STORAGE_WRITES = {
    "web storage": "localStorage.a = sessionStorage.a = name = 'x'",
    "cookies": "document.cookie = 'a=1'",
    "the cookie store": "cookieStore.set('a', '1')",
    "databases": "indexedDB.open(`d${n}`)",
    "caches": "caches.open(`c${n}`)",
}


@pytest.mark.parametrize("name", STORAGE_WRITES)
async def test_reset_clears_storage_written_during_unload(single_tab_pool, app_factory, name):
    # `document.open` also removes the listeners of `page_reset.js`, so this app does receive the unload events.
    writer_html = f"""<button>Go</button><script>document.querySelector("button").onclick = () => {{
      document.write("<p id=out>armed"); document.close();
      onpagehide = () => {{ for (let n = 0; n < 500; n++) {STORAGE_WRITES[name]} }};
      onpageswap = event => fetch(event.activation.entry.url, {{ keepalive: true }});
      history.replaceState("state", "");
    }}</script>"""
    reader_html = """<script>(async () => setOutput([localStorage.length + sessionStorage.length, name, document.cookie,
      history.state, ...await caches.keys(), ...await indexedDB.databases()]))()</script>"""
    for _ in range(2):
        recording = await run_steps(
            single_tab_pool, app_factory(writer_html), [CLICK_GO, *make_output_checks("armed")], ExecutionOptions()
        )
        assert recording.passed_for_user
        recording = await run_steps(
            single_tab_pool,
            app_factory(reader_html),
            make_output_checks("0,,,"),
            ExecutionOptions(),
            real_time=True,
        )
        assert recording.failure_message == ""


async def test_unload_requests_are_not_logged_in_next_run(single_tab_pool):
    beacon_html = """<p>Bye</p><script>for (const name of ["pagehide", "visibilitychange", "unload"])
      addEventListener(name, () => { for (let n = 0; n < 40; n++) navigator.sendBeacon(`/${name}/${n}`) })</script>"""
    for _ in range(3):
        assert (await run_steps(single_tab_pool, beacon_html, [{"wait": 0}], ExecutionOptions())).passed_for_user
        recording = await run_steps(single_tab_pool, "<p>Hello", [{"wait": 200}], ExecutionOptions(), real_time=True)
        assert (recording.event_log.requests, recording.event_log.blocked_urls) == ({("GET", "/", "200")}, {})


async def test_reload_step_dispatches_pagehide(single_tab_pool, app_factory):
    html = "<script>setOutput(localStorage.left); onpagehide = () => localStorage.left = 'heard'</script>"
    recording = await run_steps(single_tab_pool, app_factory(html), [{"reload": True}, *make_output_checks("heard")])
    assert recording.passed_for_user


async def test_reset_clears_hover_state(single_tab_pool, app_factory):
    recording = await run_steps(
        single_tab_pool, "<button style='width:300px;height:300px'>Go</button>", [CLICK_GO], ExecutionOptions()
    )
    assert recording.passed_for_user
    hover_app = app_factory("<div style='height:500px' onmouseover='setOutput(`hovered`)'></div>")
    recording = await run_steps(
        single_tab_pool, hover_app, [{"wait": 300}, *make_output_checks("Nothing yet")], real_time=True
    )
    assert recording.passed_for_user


async def test_reset_deletes_downloads(single_tab_pool):
    steps = [CLICK_GO, {"expect_download": {"contains": "secret"}}]
    recording = await run_steps(
        single_tab_pool, "<a download=a.txt href='data:,secret'>Go</a>", steps, ExecutionOptions()
    )
    assert recording.passed_for_user
    assert not [path for path in single_tab_pool._shared_pool._temp_directory.glob("downloads/**/*") if path.is_file()]
    assert not (await run_steps(single_tab_pool, "<button>Go</button>", steps, ExecutionOptions())).passed


async def test_entry_page_has_standard_load_order_and_properties(single_tab_pool, app_factory):
    html = """<noscript><style>p { display: none }</style></noscript><script>const log = [document.readyState];
      for (const name of ["DOMContentLoaded", "load", "pageshow"]) addEventListener(name, () => log.push(name));
      onpageshow = () => setOutput([...log, document.URL, document.baseURI, document.referrer, document.compatMode, "é",
        performance.getEntriesByType("navigation")[0].type, innerWidth, outerWidth, screen.height].join(" "))</script>
      <script type=module src=./module.js></script><script src=plain.js></script>"""
    app = app_factory(html, {"/module.js": "log.push('module')", "/plain.js": "log.push('plain')"})
    order, url = "loading plain module DOMContentLoaded load pageshow", "http://localhost/"
    for options in (ExecutionOptions(), ExecutionOptions(real_time=True)):
        recording = await run_steps(
            single_tab_pool,
            app,
            make_output_checks(f"{order} {url} {url} CSS1Compat é navigate 1280 1280 720"),
            options,
        )
        assert recording.failure_message == ""
        assert recording.event_log.requests == {("GET", path, "200") for path in ("/", "/module.js", "/plain.js")}


async def test_seed_gives_same_random_value_for_both_load_methods(single_tab_pool, app_factory):
    recording = await run_steps(
        single_tab_pool,
        app_factory("<script>setOutput(Math.random())</script>"),
        make_output_checks("0.7272647484205663"),
    )
    assert recording.failure_message == ""


async def test_entry_page_can_redirect_while_loading(single_tab_pool, app_factory):
    app = app_factory("<script>location.replace('/home')</script>", {"/home": "<p id=out>home"})
    assert (await run_steps(single_tab_pool, app, make_output_checks("home"))).passed_for_user


async def test_entry_page_keeps_declared_encoding(single_tab_pool):
    page = AppResponse(200, [("Content-Type", "text/html")], "<meta charset=gbk><p id=out>茶叶".encode("gbk"))
    assert (await run_steps(single_tab_pool, InMemoryApp(page), make_output_checks("茶叶"))).passed_for_user


async def test_back_from_entry_page_navigates_to_blank_page(single_tab_pool, app_factory):
    recording = await run_steps(
        single_tab_pool, app_factory(""), [{"back": True}, *make_output_checks("Nothing yet")], ExecutionOptions()
    )
    assert recording.failed_step.label == "step 2"
    recording = await run_steps(
        single_tab_pool, app_factory("<button onclick='setTimeout(() => history.back(), 500)'>Go</button>"), [CLICK_GO]
    )
    assert recording.liveness_failure.summary == "went blank"


async def test_window_close_does_not_close_tab(single_tab_pool, app_factory):
    app = app_factory("<button onclick='window.close(); setOutput(`You may leave`)'>Go</button>")
    assert (await run_steps(single_tab_pool, app, [CLICK_GO, *make_output_checks("You may leave")])).passed_for_user


async def test_app_receives_no_resize_event_from_previous_run(single_tab_pool, app_factory):
    app = app_factory(
        "<button onclick='this.requestFullscreen()'>Go</button><script>onresize = () => setOutput(innerWidth)</script>"
    )
    steps = [
        {"wait": 100},
        *make_output_checks("Nothing yet"),
        CLICK_GO,
        {"viewport": {"width": 400, "height": 400}},
        *make_output_checks("400"),
    ]
    for _ in range(2):
        assert (await run_steps(single_tab_pool, app, steps, real_time=True)).failure_message == ""


async def test_earlier_downloads_do_not_count_toward_rate_limit(single_tab_pool):
    links = "<a download=a.txt href='data:,a'></a>" * 8
    app = f"<button onclick='for (const link of document.links) link.click()'>Go</button>{links}"
    for _ in range(4):
        recording = await run_steps(
            single_tab_pool, app, [CLICK_GO, {"expect_download": {"contains": "a"}}], ExecutionOptions()
        )
        assert recording.passed_for_user
    recording = await run_steps(single_tab_pool, app, [CLICK_GO, {"wait": 800}], ExecutionOptions(), real_time=True)
    assert len(recording.event_log.events) == 8


async def test_app_opens_after_idle_page_loses_connection(single_tab_pool):
    await run_steps(single_tab_pool, "<p>Hello", [{"wait": 0}], ExecutionOptions())
    for tab, _ in single_tab_pool._shared_pool._idle_tabs:
        for connection in tab.proxy._runner.server.connections:
            connection.force_close()
    recording = await run_steps(single_tab_pool, OUTPUT_HTML, make_output_checks("Nothing yet"), ExecutionOptions())
    assert recording.passed_for_user


PASTE_STEPS = {
    "keys": [{"press": {"key": "ControlOrMeta+v", "css": "input"}}],
    "a button": [{"click": {"text": "Paste"}}],
}
CLIPBOARD_HTML = """<button
    onclick="navigator.clipboard.writeText('WORD').then(() => setOutput('copied'))">Go</button><input>
    <button onclick="navigator.clipboard.readText().then(text => previousElementSibling.value = text)">Paste</button>"""


@pytest.mark.parametrize("name", PASTE_STEPS)
async def test_clipboard_is_isolated_between_runs(browser, name):
    def run_paste(word, steps):
        steps = [*steps, *PASTE_STEPS[name], {"wait": 200}, {"expect": {"css": "input", "value": word}}]
        return run_steps(browser, OUTPUT_HTML + CLIPBOARD_HTML.replace("WORD", word), steps, ExecutionOptions())

    recordings = await asyncio.gather(
        *(run_paste(f"word{number}", [CLICK_GO, *make_output_checks("copied")]) for number in range(4))
    )
    assert [recording.failure_message for recording in recordings] == [""] * 4
    assert not any([(await run_paste(f"word{number}", [])).passed for number in range(4)])
