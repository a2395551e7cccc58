"""Tests the manual input probe on controls that only a script can use, and on similar controls that work."""

import pytest

from refuto.evidence.browser.runtime.execution_types import ReplaySpec
from refuto.schema.grading_scales import FAIL
from tests.support.browser import STRICT_OPTIONS, InMemoryApp, run_probes_on_app

pytestmark = pytest.mark.browser

TYPING_STEPS = [
    {"fill": {"label": "Name", "value": "Ada King"}},
    {"click": {"text": "Greet"}},
    {"expect": {"text": "Hi, Ada King"}},
]
UPLOAD_STEPS = [
    {"upload": {"css": "input[type=file]", "name": "a.txt", "content": "abc"}},
    {"expect": {"text": "3 bytes"}},
]
OPEN_CHOOSER_HANDLER = "onclick='f.click()'"
OVERLAY_STYLE = "style='position:absolute;inset:0;width:100%;opacity:0'"
OFFSCREEN_STYLE = "style='position:absolute;left:-9999px'"


def make_greeting_page(script, field="<input id=f aria-label=Name>"):
    return f"""<div id=box>{field}</div>
    <button onclick="out.textContent = 'Hi, ' + (f.value ?? f.innerText)">Greet</button><p id=out></p>
    <script>{script}</script>"""


def make_upload_app(html, input_attributes="hidden"):
    page = f"""<h1>Import</h1><p>Files are read in the browser. <a href=/help>Help</a></p><button>Clear</button>{html}
    <div><input id=f type=file {input_attributes}
    onchange="out.textContent = files[0].size + ' bytes'"></div><p id=out></p>"""
    return InMemoryApp(page, {"/help": "<h1>Help</h1>"})


PAGES_REJECTING_TYPING = {
    "keydown": make_greeting_page("f.onkeydown = event => event.preventDefault()"),
    "keypress, on the window": make_greeting_page(
        "addEventListener('keypress', event => event.preventDefault(), true)"
    ),
    "cleared until complete": make_greeting_page("f.oninput = () => f.value = f.value.length < 8 ? '' : f.value"),
    "each key replaces the value": make_greeting_page("f.oninput = () => f.select()"),
    "transparent without visible backdrop": make_greeting_page(
        "box.style = 'position:relative;height:30px;margin:9px'", f"<input id=f aria-label=Name {OVERLAY_STYLE}>"
    ),
    "not focusable": make_greeting_page("f.tabIndex = -1; f.onmousedown = () => false"),
    "prefilled": make_greeting_page("f.value = 'Bob'; f.onkeydown = () => false"),
    "contenteditable": make_greeting_page(
        "f.onkeydown = () => false", "<div id=f contenteditable aria-label=Name>Bob</div>"
    ),
}
PAGES_ACCEPTING_TYPING = {
    "plain": make_greeting_page(""),
    "transparent with visible backdrop": make_greeting_page(
        "box.style = 'position:relative;height:30px;border:1px solid'", f"<input id=f aria-label=Name {OVERLAY_STYLE}>"
    ),
    "no tab stop": make_greeting_page("f.tabIndex = -1"),
    "script buffers the text": make_greeting_page(
        "let kept = ''; f.oninput = () => { kept += f.value; f.value = '' }; "
        "document.querySelector('button').onclick = () => out.textContent = kept.length == 8 && 'Hi, ' + kept"
    ),
    "Enter is blocked": make_greeting_page("f.onkeydown = event => event.key !== 'Enter'"),
    "input mask writes keys": make_greeting_page("f.onkeypress = event => (f.value += event.key, false)"),
    "input mask writes keys asynchronously": make_greeting_page(
        "f.onkeypress = event => (setTimeout(() => f.value += event.key), false)"
    ),
    "rerendered with focus restored": make_greeting_page(
        "box.oninput = () => { const text = f.value; box.innerHTML += ''; f.focus(); f.value = text }"
    ),
    "rerendered with focus restored asynchronously": make_greeting_page(
        "box.oninput = () => { const text = f.value; box.innerHTML += ''; "
        "setTimeout(() => { f.focus(); f.value = text }) }"
    ),
}
PAGES_ALTERING_TYPING = {
    "rerendered with focus lost": make_greeting_page(
        "box.oninput = () => { const text = f.value; box.innerHTML += ''; f.value = text }"
    ),
    "shortcut intercepts spaces": make_greeting_page("onkeydown = event => event.key !== ' '"),
    "paste only": make_greeting_page("f.oninput = () => { f.after('Hi, ' + f.value); f.value = '' }"),
    "digits only": make_greeting_page("f.onkeypress = event => /\\d/.test(event.key)"),
}
APPS_WITHOUT_FILE_CHOOSER = {
    "hidden": make_upload_app(""),
    "screen reader only": make_upload_app("", "style='position:absolute;width:1px;height:1px;clip:rect(0,0,0,0)'"),
    "no-op button": make_upload_app("<button onclick='void 0'>Choose a file</button>"),
    "label for another id": make_upload_app("<label for=file>Choose a file</label>"),
    "off-screen with transparent button": make_upload_app(
        f"<button style='opacity:0' {OPEN_CHOOSER_HANDLER}>Open</button>", OFFSCREEN_STYLE
    ),
    "click event cancelled": make_upload_app("", "onclick='return false'"),
    "button inside label intercepts click": make_upload_app("<label for=f><button type=button>Open</button></label>"),
    "menu without opener": make_upload_app("<details><summary>More</summary><button>Print</button></details>"),
}
APPS_WITH_FILE_CHOOSER = {
    "visible input": make_upload_app("", ""),
    "label": make_upload_app("<label for=f>Choose a file</label>"),
    "button": make_upload_app("<button onclick='f.click()'>Choose</button>"),
    "off-screen with button": make_upload_app(f"<button {OPEN_CHOOSER_HANDLER}>Open</button>", OFFSCREEN_STYLE),
    "transparent with button": make_upload_app(f"<button {OPEN_CHOOSER_HANDLER}>Open</button>", "style='opacity:0'"),
    "button on long page": make_upload_app(
        "<p>Row</p>" * 100 + f"<button {OPEN_CHOOSER_HANDLER}>Open</button>", OFFSCREEN_STYLE
    ),
    "button reveals input": make_upload_app("<button onclick='f.hidden = false'>More</button>"),
    "checkbox reveals input": make_upload_app("<input type=checkbox onchange='f.hidden = false'>"),
    "opener after button that clears page": make_upload_app(
        "<button onclick='setTimeout(() => document.body.remove(), 900)'>Quit</button>"
        "<span id=z>Open</span><script>z.onclick = () => f.click()</script>",
        OFFSCREEN_STYLE,
    ),
    "div with click listener": make_upload_app(
        "<div id=z>Choose</div><script>z.addEventListener('click', () => f.showPicker())</script>"
    ),
    "icon": make_upload_app(
        "<svg id=z width=20 height=20><circle r=20 /></svg><script>z.onclick = () => f.click()</script>"
    ),
    "link": make_upload_app("<a href='' onclick='f.click(); return false'>Choose</a>"),
    "menu": make_upload_app("<details><summary>More</summary><button onclick='f.click()'>Open</button></details>"),
    "hover menu": make_upload_app(
        "<style>nav:not(:hover) button { display: none }</style>"
        "<nav>File <button onclick='f.click()'>Open</button></nav>"
    ),
    "after confirm dialog": make_upload_app(
        "<button onclick='confirm(`Replace?`) && setTimeout(() => f.click(), 600)'>Open</button>"
    ),
    "delayed button": make_upload_app(
        "<button id=z hidden onclick='f.click()'>Open</button><script>setTimeout(() => z.hidden = false, 2000)</script>"
    ),
    "showOpenFilePicker": make_upload_app("<button onclick='showOpenFilePicker().catch(() => {})'>Open</button>"),
    "drop zone": make_upload_app("<div ondragover='return false'>Drop a file here</div>"),
    "opener removed by earlier click": make_upload_app(
        "<button onclick='z.remove()'>Dismiss</button>"
        "<span id=z>Open</span><script>z.onclick = () => f.click()</script>"
    ),
    "opener among many elements": make_upload_app(
        "<p>Row</p>" * 100 + "<span id=z>Open</span><script>z.onclick = () => f.click()</script>"
    ),
}


@pytest.mark.parametrize(
    ("app", "steps"),
    [
        *((app, TYPING_STEPS) for app in PAGES_REJECTING_TYPING.values()),
        *((app, UPLOAD_STEPS) for app in APPS_WITHOUT_FILE_CHOOSER.values()),
    ],
    ids=[*PAGES_REJECTING_TYPING, *APPS_WITHOUT_FILE_CHOOSER],
)
async def test_script_only_control_is_unreachable(browser, app, steps):
    session, findings = await run_probes_on_app(browser, app, steps)
    finding = findings["unreachable"]
    assert (finding.cap, finding.binding) == (FAIL, True)
    recording = await session.run_in_real_time(ReplaySpec.model_validate(finding.replay), STRICT_OPTIONS)
    assert not recording.passed_for_user


@pytest.mark.parametrize(
    ("app", "steps"),
    [
        *((app, TYPING_STEPS) for app in PAGES_ACCEPTING_TYPING.values()),
        *((app, UPLOAD_STEPS) for app in APPS_WITH_FILE_CHOOSER.values()),
    ],
    ids=[*PAGES_ACCEPTING_TYPING, *APPS_WITH_FILE_CHOOSER],
)
async def test_usable_control_produces_no_input_finding(browser, app, steps):
    _, findings = await run_probes_on_app(browser, app, steps)
    assert set(findings) <= {"state_lost"}


@pytest.mark.parametrize("case_id", PAGES_ALTERING_TYPING)
async def test_text_altered_by_typing_produces_lead(browser, case_id):
    _, findings = await run_probes_on_app(browser, PAGES_ALTERING_TYPING[case_id], TYPING_STEPS)
    assert set(findings) - {"state_lost"} == {"input_fragile"}
    assert not findings["input_fragile"].binding
    assert "typed key by key" in findings["input_fragile"].summary


@pytest.mark.parametrize("html", ["<p oncontextmenu='f.click()'>Right-click to open", "<script src=/keys.js></script>"])
async def test_file_input_opened_without_left_click_produces_lead(browser, html):
    app = make_upload_app(html)
    app.pages["/keys.js"] = "onkeydown = event => event.key == 'o' && f.showPicker()"
    _, findings = await run_probes_on_app(browser, app, UPLOAD_STEPS)
    assert not findings["unreachable"].binding
