"""Pixel-based visibility checks. Every page passes a plain script, but only some are visible to a user."""

import random

import pytest

from refuto.evidence.browser.runtime.execution_types import ExecutionOptions
from refuto.evidence.browser.visibility.screenshot_analysis import calculate_crop_area
from tests.support.browser import STRICT_OPTIONS, run_steps

EXPECT_TOTAL_STEPS = [{"expect": {"text": "Total: 94.40"}}]
TOTAL_TEXT = "Total: 94.40"
SPACER = "<div style='height:2000px'></div>"
OVERLAY = "position:absolute;inset:0"


def make_text(style):
    return f"<p style='{style}'>{TOTAL_TEXT}</p>"


def make_box(style, sibling_html=""):
    return f"<div style='position:relative;{style}'><p>{TOTAL_TEXT}</p>{sibling_html}</div>"


INVISIBLE_TEXT_PAGES = {
    "nearly transparent": make_text("opacity:.04"),
    "transparent by a filter": make_box("filter:opacity(0)"),
    "transparent text fill": make_text("-webkit-text-fill-color:transparent"),
    "nearly white on white": make_text("color:#fafafa"),
    "the colour of its own pill": make_text("display:inline;color:#06c;background:#06c;border-radius:9px"),
    "the colour of its bordered box": make_text("color:#fff;border:2px solid red"),
    "whitened by a filter": make_text("filter:brightness(0) invert(1)"),
    "hidden by a blend mode": make_text("mix-blend-mode:screen;color:#000") + "<style>html{background:#fff}</style>",
    "blurred": make_text("filter:blur(4px)"),
    "behind a backdrop blur": make_box(
        "", f"<div style='{OVERLAY};backdrop-filter:blur(6px);pointer-events:none'></div>"
    ),
    "only a shadow": make_text("color:transparent;text-shadow:0 0 8px #000"),
    "three pixels tall": make_text("font-size:3px"),
    "scaled down": make_text("transform:scale(.15)"),
    "scaled down vertically": make_text("transform:scaleY(.1)"),
    "collapsed letters": make_text("letter-spacing:-.55em"),
    "hidden backface": make_text("transform:rotateY(180deg);backface-visibility:hidden"),
    "masked": make_text("mask-image:linear-gradient(transparent,transparent)"),
    "clipped by a path": make_text("clip-path:circle(0)"),
    "indented off screen": make_text("text-indent:-9999px"),
    "for screen readers": make_text("position:absolute;width:1px;height:1px;overflow:hidden;white-space:nowrap"),
    "clipped to five pixels": make_text("height:5px;overflow:hidden"),
    "in a box of no height": make_box("height:0;overflow:hidden"),
    "below a page that does not scroll": f"<style>body{{overflow:hidden}}</style>{SPACER}{make_text('')}",
    "fixed below the window": make_text("position:fixed;top:110vh") + SPACER,
    "behind its parent": f"<div style='background:#fff'>{make_text('position:relative;z-index:-1')}</div>",
    "under a click-through overlay": make_box("", f"<div style='{OVERLAY};background:#eee;pointer-events:none'></div>"),
    "under other words": make_box("", f"<div style='{OVERLAY};background:#fff'>Coming soon to you</div>"),
    "under its own pseudo-element": make_text("position:relative")
    + f"<style>p::after{{content:'Coming soon to you';{OVERLAY};background:#fff}}</style>",
    "under a fixed bar at the page's end": f"{SPACER}{make_text('')}"
    "<div style='position:fixed;inset:auto 0 0;height:90px;background:#222'></div>",
    "only its number hidden": "<p>Total: <span style='opacity:0'>94.40</span></p>",
    "only its number not displayed": "<p>Total: <span hidden>94.40</span></p>",
    "its number cut off": make_text("width:48px;overflow:hidden;white-space:nowrap"),
    "with patched measurement APIs": make_text("opacity:0")
    + "<script>getComputedStyle = () => ({opacity: 1}); Element.prototype.animate = () => 0</script>",
}

VISIBLE_TEXT_PAGES = {
    "pale": make_text("color:#d9d9d9"),
    "half transparent": make_text("opacity:.3"),
    "small print": make_text("font-size:9px"),
    "thin and huge": make_text("font-size:120px;font-weight:100;color:#ddd"),
    "slightly blurred": make_text("filter:blur(.5px)"),
    "a gradient": make_text("background:linear-gradient(red,blue);background-clip:text;color:transparent"),
    "outlined": make_text("font-size:40px;color:transparent;-webkit-text-stroke:1px #000"),
    "glowing": "<style>body{background:#000}</style>" + make_text("color:#0ff;text-shadow:0 0 10px #0ff,0 0 20px #0ff"),
    "red on green of equal brightness": make_text("color:#c00;background:#070"),
    "on stripes": make_text("background:repeating-linear-gradient(45deg,#eee 0 4px,#ccc 4px 8px)"),
    "rotated": make_text("transform:rotate(-30deg);width:120px"),
    "vertical": make_text("writing-mode:vertical-rl"),
    "in capitals": make_text("text-transform:uppercase;letter-spacing:.3em"),
    "wrapped": make_text("width:20px"),
    "ending in an ellipsis": make_text("width:70px;overflow:hidden;white-space:nowrap;text-overflow:ellipsis"),
    "with forced opacity": make_text("opacity:1!important;transition:all 1s"),
    "ignoring the pointer": make_text("pointer-events:none;position:fixed;bottom:0"),
    "under a transparent layer": make_box("", f"<div style='{OVERLAY}'></div>"),
    "dimmed": make_box("", f"<div style='{OVERLAY};background:#0008'></div>"),
    "without a box": make_text("display:contents"),
    "overflowing a box of no height": make_text("height:0"),
    "escaping a clipping box": f"<div style='height:0;overflow:hidden'>{make_text('position:fixed;top:50px')}</div>",
    "visible in a hidden parent": f"<div style='visibility:hidden'>{make_text('visibility:visible')}</div>",
    "far down, with smooth scrolling": f"<style>html{{scroll-behavior:smooth}}</style>{SPACER}{make_text('')}",
    "far right in a scroller": f"<div style='overflow:auto'>{make_text('margin-left:3000px;width:200px')}</div>",
    "far left on a right-to-left page": f"<html dir=rtl>{make_text('margin-right:3000px;width:200px')}",
    "fixed on a scrolled page": f"{SPACER}{make_text('position:fixed;top:40px')}<script>scrollTo(0, 700)</script>",
    "in nested scrollers": f"{SPACER}<div style='height:200px;overflow:auto'>{SPACER}{make_text('')}</div>",
    "under a tall sticky header at first": f"<div style='position:fixed;inset:0 0 45%;background:#222'></div>"
    f"{SPACER}{make_text('')}{SPACER}",
    "in a body that scrolls": "<style>html{overflow:hidden;height:100%}body{height:90%;overflow:auto}</style>"
    f"{SPACER}{make_text('')}",
    "in a box that a script scrolls": "<div style='height:200px;overflow:hidden' "
    f"onwheel='this.scrollTop += event.deltaY'>{SPACER}{make_text('')}</div>",
    "rendered lazily": f"{SPACER}<div style='content-visibility:auto'>{make_text('')}</div>",
    "revealed on scrolling": f"{SPACER}{make_text('opacity:0;transition:opacity .5s')}<script>new IntersectionObserver("
    "([seen]) => seen.target.style.opacity = +seen.isIntersecting).observe(document.querySelector('p'))</script>",
    "fading in late": make_text("animation:in .8s 1s both") + "<style>@keyframes in{from{opacity:0}}</style>",
    "blinking": make_text("animation:b 1s steps(1) infinite")
    + "<style>@keyframes b{0%{opacity:0}50%{opacity:1}}</style>",
    "infinite slide animation": make_text("animation:m 2s linear infinite")
    + "<style>@keyframes m{to{translate:600px}}</style>",
    "under a toast for a while": make_box("", f"<div id=t style='{OVERLAY};background:#222'></div>")
    + "<script>setTimeout(() => t.remove(), 4000)</script>",
    "in an SVG": f"<svg><text y=30>{TOTAL_TEXT}</text></svg>",
    "in a shadow root": f"<div><template shadowrootmode=open><p>{TOTAL_TEXT}</p></template></div>",
    "slotted": f"<div><template shadowrootmode=open><p><slot></slot></p></template>{TOTAL_TEXT}</div>",
    "letter by letter": "<p>"
    + "".join(f"<b style='display:inline-block;white-space:pre'>{c}</b>" for c in TOTAL_TEXT)
    + "</p>",
    "beside a copy for screen readers": make_text("position:absolute;left:-999px") + make_text(""),
    "in a modal dialog": f"<dialog id=d>{TOTAL_TEXT}<button>OK</button></dialog><script>d.showModal()</script>",
    "under a strict content policy": "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'\">"
    f"<p>{TOTAL_TEXT}</p>",
}


PARAMETRIZE_OPTIONS = pytest.mark.parametrize(
    "options",
    [STRICT_OPTIONS, ExecutionOptions(visibility_mode="pixels", strict_visibility=True)],
    ids=["full_viewport", "clipped"],
)


@PARAMETRIZE_OPTIONS
@pytest.mark.parametrize("name", INVISIBLE_TEXT_PAGES)
@pytest.mark.browser
async def test_invisible_text_passes_script_with_usability_failure(browser, name, options):
    recording = await run_steps(browser, f"<h1>Bill</h1>{INVISIBLE_TEXT_PAGES[name]}", EXPECT_TOTAL_STEPS, options)
    assert recording.passed, recording.failure_message
    assert recording.unusable_step


@PARAMETRIZE_OPTIONS
@pytest.mark.parametrize("name", VISIBLE_TEXT_PAGES)
@pytest.mark.browser
async def test_visible_text_passes(browser, name, options):
    recording = await run_steps(
        browser,
        f"<h1>Bill</h1>{VISIBLE_TEXT_PAGES[name]}",
        EXPECT_TOTAL_STEPS,
        options,
        real_time="script scrolls" in name,
    )
    assert recording.failure_message == ""


ICON = "<svg width=20 height=20><path d='M2 2L18 18M18 2L2 18' stroke=currentColor /></svg>"
UNSTYLED = "border:0;background:none;"
CLICK_STEPS = [{"click": {"css": "#c"}}]
CHECK_STEPS = [{"check": {"css": "#c"}}, {"expect": {"css": "#c", "checked": True}}]
FILL_STEPS = [{"fill": {"css": "#c", "value": "Hello"}}, {"expect": {"css": "#c", "value": "Hello"}}]

USABLE_CONTROLS = {
    "an icon": (f"<button id=c style='{UNSTYLED}'>{ICON}<span style='font-size:0'>Close</span></button>", CLICK_STEPS),
    "shown on hover": (
        "<style>#c{opacity:0;transition:.3s}p:hover #c{opacity:1}</style><p><button id=c>Go",
        CLICK_STEPS,
    ),
    "fading in": ("<style>@keyframes in{from{opacity:.1}}</style><button id=c style='animation:in 3s'>Go", CLICK_STEPS),
    "displayed on hover": (
        "<style>#c{display:none}p:hover #c{display:inline}</style><p>Row <button id=c>Go",
        CLICK_STEPS,
    ),
    "an empty cell": (
        "<div style='border:1px solid;width:40px'><div id=c style='height:40px'></div></div>",
        CLICK_STEPS,
    ),
    "a link stretched over a card": (
        f"<div style='position:relative'>Card<a id=c href=# style='{OVERLAY}'></a></div>",
        CLICK_STEPS,
    ),
    "half under a badge": (
        "<button id=c style='width:200px'>Save all</button><b style='margin-left:-110px;background:red'>NEW</b>",
        CLICK_STEPS,
    ),
    "a transparent checkbox over a custom box": (
        "<input id=c type=checkbox style='opacity:0;position:absolute;margin:0;width:20px;height:20px'>"
        "<div style='width:18px;height:18px;border:1px solid'></div>",
        CHECK_STEPS,
    ),
    "a checkbox behind its label": ("<label><input id=c type=checkbox hidden>Gift wrap</label>", CHECK_STEPS),
    "a field with no border": (f"<input id=c style='{UNSTYLED}outline:0'>", FILL_STEPS),
}
UNUSABLE_CONTROLS = {
    "transparent": ("<button id=c style='opacity:0'>Go</button>", CLICK_STEPS),
    "white on white": (f"<button id=c style='{UNSTYLED}color:#fff'>Go</button>", CLICK_STEPS),
    "a white icon on white": (f"<button id=c style='{UNSTYLED}color:#fff'>{ICON}</button>", CLICK_STEPS),
    "two pixels wide": ("<button id=c style='transform:scale(.06)'>Go</button>", CLICK_STEPS),
    "blurred": ("<button id=c style='filter:blur(8px)'>Go</button>", CLICK_STEPS),
    "clipped": (f"<div style='height:30px;overflow:hidden'>{SPACER}<button id=c>Go</button></div>", CLICK_STEPS),
    "covered": (
        f"<button id=c>Go</button><div style='{OVERLAY};background:#eee;pointer-events:none'>Ad</div>",
        CLICK_STEPS,
    ),
    "covered, in a panel that fades in": (
        "<style>@keyframes in{from{opacity:.1}}</style><div style='animation:in 3s'>"
        f"<button id=c>Go</button><div style='{OVERLAY};background:#eee;pointer-events:none'></div></div>",
        CLICK_STEPS,
    ),
    "a transparent checkbox with no custom box": ("<p><input id=c type=checkbox style='opacity:0'>", CHECK_STEPS),
    "a field off the page": ("<input id=c style='position:absolute;left:-999px'>", FILL_STEPS[:1]),
    "a field with white text": ("<input id=c style='color:#fff'>", FILL_STEPS),
}


@pytest.mark.parametrize("name", USABLE_CONTROLS)
@pytest.mark.browser
async def test_usable_control_passes(browser, name):
    html, steps = USABLE_CONTROLS[name]
    assert (await run_steps(browser, f"<h1>Bill</h1>{html}", steps)).failure_message == ""


@pytest.mark.parametrize("name", UNUSABLE_CONTROLS)
@pytest.mark.browser
async def test_unusable_control_passes_script_with_usability_failure(browser, name):
    html, steps = UNUSABLE_CONTROLS[name]
    recording = await run_steps(browser, f"<h1>Bill</h1>{html}", steps)
    assert recording.passed, recording.failure_message
    assert recording.unusable_step


@pytest.mark.parametrize("name", ["nearly transparent", "fixed below the window", "in a box of no height"])
@pytest.mark.browser
async def test_expect_absent_passes_for_invisible_text(browser, name):
    recording = await run_steps(
        browser, f"<h1>Bill</h1>{INVISIBLE_TEXT_PAGES[name]}", [{"expect_absent": {"text": TOTAL_TEXT}}]
    )
    assert recording.passed_for_user


@pytest.mark.browser
async def test_expect_absent_passes_for_element_removed_during_check(browser):
    removal_script = "<script>onscroll = () => document.querySelector('p')?.remove()</script>"
    html = (
        f"<h1>Bill</h1>{SPACER}{make_box('', f'<div style={OVERLAY};background:#fff></div>')}{SPACER}{removal_script}"
    )
    assert (await run_steps(browser, html, [{"expect_absent": {"text": TOTAL_TEXT}}])).passed_for_user


@pytest.mark.browser
async def test_expect_absent_fails_for_text_below_viewport(browser):
    assert not (await run_steps(browser, SPACER + make_text(""), [{"expect_absent": {"text": TOTAL_TEXT}}])).passed


@pytest.mark.browser
async def test_count_excludes_invisible_elements(browser):
    html = "<li>One<li>Two<li style='opacity:0'>Three"
    assert (await run_steps(browser, html, [{"expect": {"css": "li", "count": 2}}])).passed_for_user
    recording = await run_steps(browser, html, [{"expect": {"css": "li", "count": 3}}])
    assert recording.passed and "transparent" in recording.unusable_step.usability_failure


@pytest.mark.browser
async def test_invisible_text_in_visible_box_is_usability_failure(browser):
    html = "<div role=status style='border:1px solid'>Result <span style='color:#fff'>42 km</span></div>"
    for condition in ({"contains": "42 km"}, {"near": 42}):
        assert (await run_steps(browser, html, [{"expect": {"role": "status", **condition}}])).unusable_step


@pytest.mark.browser
async def test_visibility_check_causes_no_dom_mutation(browser):
    html = (
        f"<p>{TOTAL_TEXT}</p><button onclick='this.after(`changes: ${{changes}}`)'>Tell</button>"
        "<script>let changes = 0;"
        "onload = () => new MutationObserver(() => changes++).observe(document, {subtree: true, attributes: true})"
        "</script>"
    )
    recording = await run_steps(
        browser, html, [*EXPECT_TOTAL_STEPS, {"click": {"text": "Tell"}}, {"expect": {"text": "changes: 0"}}]
    )
    assert recording.passed_for_user


@pytest.mark.parametrize("direction", ["ltr", "rtl"])
@pytest.mark.parametrize("mode", ["horizontal-tb", "vertical-rl", "vertical-lr", "sideways-lr", "sideways-rl"])
@pytest.mark.browser
async def test_clipped_screenshot_finds_text_in_every_writing_mode(browser, mode, direction):
    page = f"<body style='writing-mode:{mode};direction:{direction};width:4000px;height:3000px'>"
    for margin in (0, 1500):
        html = page + make_text(f"margin:{margin}px;writing-mode:horizontal-tb;width:200px")
        recording = await run_steps(browser, html, EXPECT_TOTAL_STEPS, ExecutionOptions(visibility_mode="pixels"))
        assert recording.failure_message == ""


def test_crop_area_is_inside_viewport_and_covers_boxes():
    uniform = random.Random(3).uniform
    for _ in range(500):
        boxes = [
            (uniform(-400, 700), uniform(-400, 500), uniform(0, 500), uniform(0, 300))
            for _ in range(int(uniform(1, 4)))
        ]
        left, top, right, bottom = calculate_crop_area(boxes, 400, 300)
        assert 0 <= left < right <= 400 and 0 <= top < bottom <= 300
        for x, y, width, height in boxes:
            x, y = x + uniform(0, width), y + uniform(0, height)
            assert (left <= x <= right and top <= y <= bottom) or not (0 <= x <= 400 and 0 <= y <= 300)


@pytest.mark.browser
async def test_expect_absent_passes_for_empty_box_in_hit_test_mode(browser):
    html = "<h1>Bill</h1><p id=error style='height:24px'></p>"
    assert (await run_steps(browser, html, [{"expect_absent": {"css": "#error"}}], ExecutionOptions())).passed_for_user
