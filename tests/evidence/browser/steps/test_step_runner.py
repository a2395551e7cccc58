"""Every step kind, on pages that require realistic user input."""

import asyncio

import pytest

from refuto.evidence.app_protocol import AppResponse
from refuto.evidence.browser.runtime.execution_types import ExecutionOptions
from refuto.evidence.browser.steps.value_comparison import parse_numbers
from tests.support.browser import InMemoryApp, run_steps

OUTPUT_HTML = "<p id=out>Nothing yet</p><script>const setOutput = text => out.textContent = text</script>"
CLICK_GO = {"click": {"role": "button", "name": "Go"}}


def expect_output(text):
    return {"expect": {"css": "#out", "equals": text}}


def make_button(script):
    return f'<button onclick="{script}">Go</button>'


PASSING_CASES = {
    "a field whose label also matches a heading": (
        "<h1 aria-label=Notes>Notes</h1><input aria-label='Note text' oninput='setOutput(this.value)'>",
        [{"fill": {"label": "Note", "value": "milk"}}, expect_output("milk")],
    ),
    "a field that appears after a heading with its label": (
        "<h1 aria-label=Notes>Notes</h1><script>setTimeout(() => document.body.insertAdjacentHTML('beforeend', "
        "'<input aria-label=Note oninput=setOutput(this.value)>'), 900)</script>",
        [{"fill": {"label": "Note", "value": "milk"}}, expect_output("milk")],
    ),
    "an exact match after a substring match": (
        "<button>Go back</button>" + make_button("setOutput('exact')") + "<input aria-label='Last name'>"
        "<input aria-label=name oninput='setOutput(this.value)'>",
        [CLICK_GO, expect_output("exact"), {"fill": {"label": "name", "value": "Ada"}}, expect_output("Ada")],
    ),
    "a displayed match after a hidden one": (
        "<b hidden>Go</b>" + make_button("setOutput('displayed')"),
        [{"click": {"text": "Go"}}, expect_output("displayed")],
    ),
    "a checkbox, a select and a file input with the label of their section": (
        "<section aria-label=Order onchange='setOutput(event.target.type)'><input type=checkbox aria-label='Order now'>"
        "<select aria-label='Order size'><option>S<option>M</select><input type=file aria-label='Order ID'></section>",
        [
            *({"check": {"label": "Order"}}, expect_output("checkbox")),
            *({"select": {"label": "Order", "value": "M"}}, expect_output("select-one")),
            *({"upload": {"label": "Order", "name": "a.txt", "content": "a"}}, expect_output("file")),
        ],
    ),
    "a click at a position": (
        "<div id=c style='height:99px;background:#ccc' "
        "onclick='setOutput([event.offsetX, event.offsetY, event.isTrusted])'></div>",
        [{"click": {"css": "#c", "position": {"x": 30, "y": 40}}}, expect_output("30,40,true")],
    ),
    "a double click": (
        "<b ondblclick='setOutput(event.detail)'>Name</b>",
        [{"dblclick": {"text": "Name"}}, expect_output("2")],
    ),
    "hovering": (
        "<style>i{display:none}b:hover+i{display:inline}</style><b>Help</b><i>Tip</i>",
        [{"expect_absent": {"text": "Tip"}}, {"hover": {"text": "Help"}}, {"expect": {"text": "Tip"}}],
    ),
    "a prompt": (
        make_button("setOutput(prompt('Name?'))"),
        [{"click": {"text": "Go", "dialog": {"answer": "Bob"}}}, expect_output("Bob")],
    ),
    "a confirm": (
        make_button("setOutput(confirm('Sure?'))"),
        [CLICK_GO, expect_output("true"), {"click": {"text": "Go", "dialog": "dismiss"}}, expect_output("false")],
    ),
    "a switch": (
        "<button role=switch aria-checked=false onclick='setTimeout(() => this.ariaChecked = !JSON.parse("
        "this.ariaChecked), 200)'>Dark</button>",
        [
            {"check": {"role": "switch"}},
            {"check": {"role": "switch"}},
            {"expect": {"role": "switch", "checked": True}},
            {"uncheck": {"role": "switch"}},
            {"expect": {"role": "switch", "checked": False}},
        ],
    ),
    "a field's limits": (
        "<label>Code <input maxlength=3 pattern='[0-9]+'></label><button disabled>Go</button>",
        [
            {"fill": {"label": "Code", "value": "abcdef"}},
            {"expect": {"label": "Code", "value": "abc", "invalid": True}},
            {"expect": {"role": "button", "disabled": True}},
        ],
    ),
    "a native slider": (
        "<input type=range oninput='setOutput(value)'>",
        [{"fill": {"role": "slider", "value": 70}}, expect_output("70")],
    ),
    "a custom slider": (
        "<b role=slider tabindex=0 aria-valuenow=5 onkeydown=\"setOutput(this.ariaValueNow -= event.key == 'ArrowLeft' "
        '? 1 : -1)">Level</b>',
        [{"fill": {"role": "slider", "value": 2}}, expect_output("2")],
    ),
    "a native select": (
        "<select onchange='setOutput(value)'><option value=s>Small<option value=m>Medium</select>",
        [
            {"select": {"role": "combobox", "value": "Medium"}},
            expect_output("m"),
            {"expect": {"css": "select", "value": "Medium"}},
        ],
    ),
    "a custom select": (
        "<button role=combobox onclick='list.hidden = false'>Size</button>"
        "<div id=list hidden><p role=option onclick='setOutput(textContent)'>Small<p role=option>Smallest</div>",
        [{"select": {"role": "combobox", "value": "Small"}}, expect_output("Small")],
    ),
    "keys": (
        "<input placeholder=Q onkeydown='setOutput([event.key, event.ctrlKey])'>",
        [
            {"press": {"key": "Enter", "placeholder": "Q"}},
            expect_output("Enter,false"),
            {"press": {"key": "Control+k"}},
            expect_output("k,true"),
        ],
    ),
    "HTML drag and drop, far down": (
        "<p draggable=true>Card</p><div style='height:1500px'></div><h2 ondragover='return false' "
        "ondrop='setOutput(`dropped`)'>Bin</h2>",
        [{"drag": {"from": {"text": "Card"}, "to": {"text": "Bin"}}}, expect_output("dropped")],
    ),
    "a pointer drag": (
        "<p onpointerdown='held = 1'>Card</p><h2 onpointerup='setOutput(held)'>Bin</h2>",
        [{"drag": {"from": {"text": "Card"}, "to": {"text": "Bin"}}}, expect_output("1")],
    ),
    "an upload to a hidden input": (
        "<p><input id=f type=file hidden onchange='files[0].text().then(text => setOutput([files[0].name, text]))'>"
        + make_button("f.click()"),
        [
            {"upload": {"css": "#f", "name": "a.txt", "content": "é"}},
            expect_output("a.txt,é"),
            {"upload": {"role": "button", "name": "b.txt", "content": "x"}},
            expect_output("b.txt,x"),
        ],
    ),
    "a download": (
        "<a download=a.csv href='data:text/csv,%EF%BB%BFa%0D%0Ab'>Export</a>",
        [{"click": {"text": "Export"}}, {"expect_download": {"contains": "a\nb"}}],
    ),
    "history": (
        make_button("history.pushState(0, '', '/in?q=é')") + "<script>onpopstate = () => setOutput('back')</script>",
        [CLICK_GO, {"expect_url": {"contains": "/in?q=é"}}, {"back": True}, expect_output("back")],
    ),
    "a reload": (
        make_button("setTimeout(() => localStorage.a = 'kept', 200)") + "<script>setOutput(localStorage.a)</script>",
        [CLICK_GO, {"reload": True}, expect_output("kept")],
    ),
    "a viewport": (
        "<script>onresize = () => setOutput(innerWidth)</script>",
        [{"viewport": {"width": 375, "height": 667}}, expect_output("375")],
    ),
    "a wait": (
        make_button("let n = 0; setInterval(() => setOutput(++n), 1000)"),
        [
            CLICK_GO,
            {"wait": 3100},
            {"remember": {"css": "#out", "read": "number", "as": "n"}},
            expect_output("{{ n + 1 }}"),
            expect_output("4"),
        ],
    ),
    "a clock": (
        "<script>const tick = () => { setOutput(new Date().toISOString().slice(0, 16)); setTimeout(tick, 1000) }; "
        "tick()</script>",
        [
            {"clock": {"set": "2031-01-04T07:14"}},
            expect_output("2031-01-04T07:14"),
            {"clock": {"advance": 180_000}},
            expect_output("2031-01-04T07:17"),
            {"reload": True},
            expect_output("2031-01-04T07:17"),
        ],
    ),
    "the current date in Intl and Temporal": (
        make_button(
            "setOutput(new Intl.DateTimeFormat('en', {year: 'numeric'}).format() + Temporal.Now.plainDateISO().year)"
        ),
        [{"clock": {"set": "2031-01-04T07:14"}}, CLICK_GO, expect_output("20312031")],
    ),
    "a style": (
        make_button("out.style.color = 'red'"),
        [
            {"remember": {"css": "#out", "style": "color", "as": "was"}},
            CLICK_GO,
            {"expect": {"css": "#out", "style": "color", "not": "{{ was }}", "equals": "#f00"}},
        ],
    ),
    "a count": (
        "<ul id=u><li>One</ul>" + make_button("u.innerHTML += '<li>Two'"),
        [
            {"remember": {"css": "li", "read": "count", "as": "n"}},
            CLICK_GO,
            {"expect": {"css": "li", "count": "{{ n + 1 }}"}},
            {"expect": {"role": "listitem", "nth": 1, "within": {"role": "list"}, "contains": "Two"}},
        ],
    ),
    "a number": (
        "<table><tr><td>3<td>$1,234.57</table>",
        [{"expect": {"role": "row", "near": 1234.567, "tolerance": 0.006}}, {"expect": {"role": "row", "near": 3}}],
    ),
    "animation frames": (
        make_button(
            "const t = performance.now(), f = n => n - t > 900 ? setOutput('done') : requestAnimationFrame(f); f(t)"
        ),
        [CLICK_GO, expect_output("done")],
    ),
    "the end of a transition": (
        "<p style='transition:1s' id=t ontransitionend='setOutput(`ended`)'>Box" + make_button("t.style.color = 'red'"),
        [CLICK_GO, expect_output("ended")],
    ),
    "a busy-wait loop": (
        make_button("for (const t = Date.now(); Date.now() - t < 100;); setOutput('done')"),
        [CLICK_GO, expect_output("done")],
    ),
    "a worker": (
        make_button(
            "new Worker('data:text/javascript,setTimeout(postMessage, 700, 1)').onmessage = () => setOutput(1)"
        ),
        [CLICK_GO, expect_output("1")],
    ),
    "a button under a toast that waits for the pointer to leave": (
        make_button("setOutput('done')") + "<div id=t style='position:fixed;inset:0 0 70%;background:#222' "
        "onpointermove='clearTimeout(timer)' onpointerleave='start()'></div>"
        "<script>let timer; const start = () => timer = setTimeout(() => t.remove(), 5000); start()</script>",
        [CLICK_GO, expect_output("done")],
    ),
    "a result that shows only between two other timers": (
        make_button(
            "setTimeout(setOutput, 900, 'soon'); setTimeout(setOutput, 950, 'done'); "
            "setTimeout(setOutput, 1900, 'gone')"
        ),
        [CLICK_GO, expect_output("done")],
    ),
    "a page that refreshes itself later": (
        "<script>sessionStorage.seen ? setOutput('again') : sessionStorage.seen = 1</script>"
        "<meta http-equiv=Refresh content=1>",
        [expect_output("again")],
    ),
    "a page that rewrites itself": (
        make_button("document.write('<p id=out>new</p>'); document.close()"),
        [CLICK_GO, expect_output("new")],
    ),
}


@pytest.mark.parametrize("name", PASSING_CASES)
@pytest.mark.browser
async def test_step_passes_on_working_page(browser, name):
    html, steps = PASSING_CASES[name]
    assert (await run_steps(browser, OUTPUT_HTML + html, steps)).failure_message == ""


@pytest.mark.parametrize(
    ("html", "step", "fault", "detail"),
    [
        ("", CLICK_GO, "action", "nothing matches"),
        (make_button("") * 2, CLICK_GO, "ambiguous", "2 elements match"),
        ("<button>Go up</button><button>Go on</button>", CLICK_GO, "ambiguous", "2 elements match"),
        ("<button disabled>Go</button><button>Go on</button>", CLICK_GO, "action", "disabled"),
        ("<h1 aria-label=Notes>Notes</h1>", {"fill": {"label": "Note", "value": "x"}}, "action", "not a text field"),
        ("<button disabled>Go</button>", CLICK_GO, "action", "disabled"),
        (
            make_button("") + "<div id=veil style='position:fixed;inset:0'></div>",
            CLICK_GO,
            "action",
            "land on <div#veil>",
        ),
        ("<select><option>A</select>", {"select": {"css": "select", "value": "B"}}, "action", "only ['A']"),
        ("<input type=number>", {"fill": {"css": "input", "value": "x"}}, "action", "Cannot type text"),
        ("<input type=checkbox onclick='return false'>", {"check": {"css": "input"}}, "expectation", "did not change"),
        ("<p>Total: 95</p>", {"expect": {"text": "Total: 94"}}, "expectation", "closest text is 'Total: 95'"),
        ("<script>setTimeout(setOutput, 3500, 'late')</script>", expect_output("late"), "expectation", "'Nothing yet'"),
        ("", {"expect_url": {"contains": "/in"}}, "expectation", "http://localhost/"),
        ("", {"expect_download": {"contains": "a"}}, "expectation", "no file"),
        ("", {"click": {"css": "a[["}}, "witness", "selector"),
        ("", {"press": {"key": "Entr"}}, "witness", "Unknown key"),
        ("", {"upload": {"css": "input", "path": "missing.txt"}}, "witness", "no file"),
    ],
)
@pytest.mark.browser
async def test_failed_step_reports_fault_kind_and_detail(browser, html, step, fault, detail):
    failure = (await run_steps(browser, OUTPUT_HTML + html, [step], ExecutionOptions())).failed_step
    assert (failure.fault, failure.label) == (fault, "step 1")
    assert detail in failure.detail


@pytest.mark.browser
async def test_indexeddb_forces_real_time_only_while_pending(browser):
    script = """<script>const opening = indexedDB.open("d");
    opening.onupgradeneeded = () => opening.result.createObjectStore("s");
    const save = left => {
      const saving = opening.result.transaction("s", "readwrite");
      saving.objectStore("s").put(left, left);
      saving.oncomplete = () => left ? save(left - 1) : setOutput("saved");
    }</script>"""
    html = OUTPUT_HTML + script + make_button("save(100); setTimeout(setOutput, 2900, 'too slow')")
    # The waits total 10 minutes of virtual time, which would exceed the timeout in real time.
    async with asyncio.timeout(120):
        recording = await run_steps(browser, html, [CLICK_GO, expect_output("saved"), *[{"wait": 30_000}] * 20])
    assert (recording.failure_message, recording.unhooked_apis) == ("", {"IndexedDB"})


@pytest.mark.browser
async def test_server_latency_does_not_count_toward_timeout(browser):
    async def respond_slowly(_):
        await asyncio.sleep(3.5)
        return AppResponse(200, [], b"answered")

    app = InMemoryApp(
        OUTPUT_HTML + make_button("fetch('/slow').then(r => r.text()).then(setOutput)"), {"/slow": respond_slowly}
    )
    assert (await run_steps(browser, app, [CLICK_GO, expect_output("answered")])).passed_for_user


@pytest.mark.browser
async def test_successive_documents_get_increasing_time_and_new_random_values(browser):
    log = "<script>sessionStorage.log = (sessionStorage.log ?? '') + ` ${Date.now()}:${Math.random()}`</script>"
    form = "<form method=post action=/><button>Go</button></form>"
    page = f"{OUTPUT_HTML}{log}<script>setOutput(sessionStorage.log)</script>{form}"
    recording = await run_steps(
        browser, page, [CLICK_GO, CLICK_GO, CLICK_GO, {"remember": {"css": "#out", "as": "log"}}]
    )
    times, random_values = zip(*(entry.split(":") for entry in recording.final_snapshot.lines[0].split()), strict=True)
    assert len(set(times)) == len(set(random_values)) == 4
    assert list(times) == sorted(times)


@pytest.mark.browser
async def test_failed_key_combination_leaves_no_modifier_pressed(browser):
    assert not (await run_steps(browser, "<p>Hi", [{"press": {"key": "Control+Entr"}}], ExecutionOptions())).passed
    recording = await run_steps(
        browser, OUTPUT_HTML + make_button("setOutput(event.ctrlKey)"), [CLICK_GO, expect_output("false")]
    )
    assert recording.passed_for_user


@pytest.mark.browser
async def test_goto_opens_deep_link(browser):
    app = InMemoryApp("<p>Home", {"/deep": "<p>Deep"})
    assert (await run_steps(browser, app, [{"goto": "/deep?a=1"}, {"expect": {"text": "Deep"}}])).passed_for_user


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-$1,234.50", [-1234.5]),
        ("2027-01-04", [2027, 1, 4]),
        ("−3 °C and .5", [-3, 0.5]),
        ("1.234,5 €", [1.234, 5, 1234.5]),
    ],
)
def test_parse_numbers_handles_signs_and_separators(text, expected):
    assert [number for number, _ in parse_numbers(text)] == expected
