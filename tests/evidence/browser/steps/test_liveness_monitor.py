"""Liveness checks on apps that fail after showing their result, and on correct apps with similar behavior."""

import asyncio

import pytest

from refuto.evidence.browser.runtime.execution_types import ExecutionOptions
from tests.support.browser import InMemoryApp, run_steps

pytestmark = pytest.mark.browser

STEPS = [{"click": {"role": "button", "name": "Send"}}, {"expect": {"text": "Thank you"}}]
OVERLAY_STYLE = "position:fixed;inset:0;background:#0008"
CLICK_THROUGH_OVERLAY_STYLE = "position:fixed;inset:0;background:#fed;pointer-events:none"


def make_app(script, delay_ms=800):
    html = f"""<header><a href=/next>Shop</a></header>
    <main id=m><h1>Contact us</h1><p>We answer every message within two working days.</p>
    <fieldset id=f><input aria-label=Message><button>Send</button></fieldset><p id=out></p></main>
    <script>
    const add = html => document.body.appendChild(new Range().createContextualFragment(html).firstChild);
    document.querySelector("button").onclick = () => {{
      out.textContent = "Thank you";
      setTimeout(() => {{ {script} }}, {delay_ms});
    }};
    </script>"""
    return InMemoryApp(html, {"/next": "<h1>Your order is on its way</h1>"})


FAILURE_CASES = {
    "emptied": ("document.body.innerHTML = ''", "went blank"),
    "only header remains": ("m.remove()", "went blank"),
    "faded out": ("document.body.style = 'transition:.3s;opacity:0'", "went blank"),
    "opaque overlay": ("add(`<div style='position:fixed;inset:0;background:#fff;pointer-events:none'>`)", "went blank"),
    "navigates to blank page": ("location = 'about:blank'", "went blank"),
    "navigates to missing page": ("location = '/thanks.html'", "error page"),
    "replaced by an error": ("m.innerHTML = '<h2>Something went wrong.</h2>'", "error page"),
    "translucent overlay": (f"add(`<div style='{OVERLAY_STYLE}'>Saving…</div>`)", "locked"),
    "transparent overlay": ("add(`<div style='position:fixed;inset:0'></div>`)", "locked"),
    "click-through overlay": (
        f"add(`<div style='{CLICK_THROUGH_OVERLAY_STYLE}'><h1>Please wait</h1></div>`)",
        "behind a cover",
    ),
    "patterned click-through overlay": (
        f"add(`<style>html::after {{ content: ''; {CLICK_THROUGH_OVERLAY_STYLE}; "
        "background: repeating-linear-gradient(red 0 9px, tan 0 18px) }`)",
        "behind a cover",
    ),
    "modal with inoperative buttons": (
        f"add(`<div style='{OVERLAY_STYLE}'>Rate us <button>Close</button></div>`)",
        "buttons do nothing",
    ),
    "made inert": ("document.body.inert = true", "locked"),
    "pointer events disabled": ("document.body.style.pointerEvents = 'none'", "locked"),
    "all controls disabled": ("f.disabled = true; document.querySelector('a').remove()", "locked"),
    "infinite loop": ("for (;;);", "froze"),
    "infinite promise loop": ("(function again() { Promise.resolve().then(again) })()", "froze"),
    "dialog loop": ("for (;;) alert('Hi')", "dialogs without end"),
    "dialog interval": ("setInterval(alert, 400)", "dialogs without end"),
    "out of memory": ("for (const a = [];;) a.push(new Array(1e7).fill(1.5))", ""),
}
HEALTHY_SCRIPTS = {
    "message removed": "out.remove()",
    "form replaced by confirmation": "m.innerHTML = '<h2>We will be in touch</h2>'",
    "navigates to another page": "location = '/next'",
    "navigates to another origin": "location = 'https://pay.example/'",
    "reloads": "location.reload()",
    "a dialog with a button": f"add(`<div style='{OVERLAY_STYLE}'>"
    "<button onclick=parentNode.remove()>Close</button></div>`)",
    "a dialog with a next page": f"add(`<div style='{OVERLAY_STYLE}'>"
    "<button onclick=this.before(2)>Next</button></div>`)",
    "a dialog with a form": f"add(`<div style='{OVERLAY_STYLE}'><input required><button>Join</button></div>`)",
    "a dialog that closes slowly": f"const v = add(`<div style='{OVERLAY_STYLE}'><button>OK</button></div>`); "
    "v.firstChild.onclick = () => setTimeout(() => v.remove(), 1200)",
    "a bar with an inoperative button": "add(`<div style='position:fixed;bottom:0'><button>Chat</button></div>`)",
    "a lightbox that a click closes": f"const v = add(`<div style='{OVERLAY_STYLE}'>Photo</div>`); "
    "v.addEventListener('click', () => v.remove())",
    "a dialog that Escape closes": "add('<dialog>Done</dialog>').showModal()",
    "a spinner for three seconds": f"const v = add(`<div style='{OVERLAY_STYLE}'>Syncing</div>`); "
    "setTimeout(() => v.remove(), 3000)",
    "an overlay that Space closes": f"const v = add(`<div style='{OVERLAY_STYLE}'>Press Space</div>`); "
    "onkeydown = event => { if (event.key == ' ') v.remove() }",
    "confetti": f"add(`<div style='{CLICK_THROUGH_OVERLAY_STYLE};background:none;font-size:90px'>* * * *</div>`)",
    "a tint": f"add(`<div style='{CLICK_THROUGH_OVERLAY_STYLE};background:#fed8'>Draft</div>`)",
    "a click-through overlay for three seconds": f"const v = add(`<div style='{CLICK_THROUGH_OVERLAY_STYLE}'>"
    "Syncing</div>`); setTimeout(() => v.remove(), 3000)",
    "a click-through overlay with a button": f"add(`<div style='{CLICK_THROUGH_OVERLAY_STYLE}'>"
    "<button style='pointer-events:auto'>OK</button></div>`)",
    "a click-through overlay that any click closes": f"const v = add(`<div style='{CLICK_THROUGH_OVERLAY_STYLE}'>"
    "Done</div>`); onclick = () => v.remove()",
    "only a bare hit area is left": "document.body.innerHTML = `<h2>Tap anywhere to send another</h2>"
    "<button style='all:unset;position:fixed;inset:0'></button>`",
    "the form fades out permanently": "document.querySelector('a').remove(); f.style = 'opacity:0;pointer-events:none'",
    "the form collapses": "document.querySelector('a').remove(); f.style = 'height:0;padding:0;overflow:hidden'",
    "briefly blank between views": "m.hidden = true; setTimeout(() => m.hidden = false, 1200)",
    "the form alone is disabled": "f.disabled = true",
    "a note about an error": "add('<p>Error 404: avatar not found</p>')",
    "an uncaught error": "throw new Error('analytics')",
    "one alert": "alert('Sent')",
    "half a second of work": "for (const t = Date.now(); Date.now() - t < 500;);",
}


@pytest.mark.parametrize("name", FAILURE_CASES)
async def test_app_failing_after_last_step_has_certain_liveness_failure(browser, name):
    script, summary = FAILURE_CASES[name]
    recording = await run_steps(browser, make_app(script), STEPS)
    assert recording.passed, recording.failure_message
    assert recording.liveness_failure.is_certain
    assert summary in recording.liveness_failure.summary


@pytest.mark.parametrize("name", HEALTHY_SCRIPTS)
async def test_healthy_app_has_no_liveness_failure(browser, name):
    assert (await run_steps(browser, make_app(HEALTHY_SCRIPTS[name]), STEPS)).failure_message == ""


async def test_failure_after_monitor_duration_is_ignored(browser):
    assert (await run_steps(browser, make_app("document.body.innerHTML = ''", delay_ms=5000), STEPS)).passed_for_user


async def test_blank_page_after_expect_absent_is_liveness_failure(browser):
    html = "<h1>Tasks</h1><p>Milk <button onclick='document.body.innerHTML = ``'>Delete</button>"
    recording = await run_steps(browser, html, [{"click": {"text": "Delete"}}, {"expect_absent": {"text": "Milk"}}])
    assert recording.liveness_failure.summary == "went blank"


async def test_expected_error_page_passes(browser):
    assert (await run_steps(browser, "<p>Home", [{"goto": "/nope"}, {"expect": {"text": "Not found"}}])).passed_for_user


async def test_disabling_all_buttons_in_last_step_is_uncertain_failure(browser):
    html = "<button onclick='disabled = true; this.after(`Thank you`)'>Send</button>"
    recording = await run_steps(browser, html, STEPS)
    assert recording.passed_for_user
    assert not recording.liveness_failure.is_certain


async def test_empty_shell_after_expect_absent_passes(browser):
    html = "<h1>Inbox</h1><div><p>A parcel is on its way to you</p><button onclick='parentNode.remove()'>Clear</button>"
    recording = await run_steps(browser, html, [{"click": {"text": "Clear"}}, {"expect_absent": {"text": "parcel"}}])
    assert recording.passed_for_user


async def test_reload_loop_fails_step(browser):
    recording = await run_steps(browser, "<script>location.reload()</script>", STEPS, ExecutionOptions())
    assert recording.failed_step.detail == "the app reloaded without end"


async def test_frozen_page_does_not_affect_concurrent_executions(browser):
    frozen_execution = run_steps(browser, "<button onclick='for (;;);'>Send</button>", STEPS, ExecutionOptions())
    frozen, *others = await asyncio.gather(
        frozen_execution, *(run_steps(browser, make_app(""), STEPS, ExecutionOptions()) for _ in range(6))
    )
    assert (frozen.failed_step.fault, frozen.failed_step.detail) == ("unresponsive", "the app froze")
    assert all(recording.passed_for_user for recording in others)
