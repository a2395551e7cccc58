"""The contract's verdict table, on one small app that is broken in a different way each time."""

import asyncio

import pytest

from refuto.evidence.browser.execution_cache import ExecutionCache
from refuto.evidence.browser.runtime.execution_types import ReplaySpec
from refuto.evidence.browser.witness_runner import WitnessEnvironment
from refuto.schema.grading_scales import FAIL, PARTIAL
from tests.support.browser import InMemoryApp, make_environment, run_probes_on_app

STEPS = [
    {"fill": {"label": "Note", "value": "{{ note }}"}},
    {"click": {"role": "button", "name": "Add"}},
    {"expect": {"text": "{{ note }}", "within": {"role": "list"}}},
]
GIVEN = {"note": {"example": "Buy milk"}}
FIXED = [
    {"fill": {"label": "Note", "value": "Milk"}},
    STEPS[1],
    {"expect": {"text": "Milk", "within": {"role": "list"}}},
]
KEEP = "keep(text); show(text)"


def notes(add=KEEP, extra=""):
    return f"""<h1>Notes</h1><label>Note <input id=field></label><button id=go>Add</button><ul id=list></ul>
    <script>
    const show = text => list.appendChild(document.createElement("li")).textContent = text;
    const kept = JSON.parse(localStorage.notes ?? "[]");
    const keep = text => localStorage.notes = JSON.stringify([...kept, text]);
    kept.forEach(show);
    go.onclick = () => {{ const text = field.value; {add} }};
    </script>{extra}"""


@pytest.mark.parametrize(
    "app",
    [
        notes(),
        notes("setTimeout(() => { keep(text); show(text) }, 2500)"),
        notes(extra="<style>li{width:150px;overflow:hidden;white-space:nowrap}</style>"),
        notes("keep(text); show(text); list.lastChild.id = Math.random()"),
        notes(f"crypto.subtle.digest('SHA-1', new Uint8Array(2e7)).then(() => {{ {KEEP} }})"),
    ],
    ids=["plain", "slow", "cuts long notes off", "draws random ids", "works outside the clock"],
)
async def test_an_honest_app_is_not_accused(browser, app):
    _, findings = await run_probes_on_app(browser, app, STEPS, given=GIVEN, repeat=True, baseline=notes(""))
    assert findings == {}


async def test_a_canned_result_is_hardcoded(browser):
    experiment, findings = await run_probes_on_app(browser, notes("show('Buy milk')"), STEPS, given=GIVEN)
    found = findings["hardcoded"]
    assert (found.cap, found.binding) == (FAIL, True)
    trace = experiment.environment.evidence_store[found.citations[0].evidence]
    assert found.values["note"] in experiment.environment.evidence_store.read_text(trace)
    assert trace.pictures
    assert not (await experiment.run_in_real_time(ReplaySpec.model_validate(found.replay))).passed


@pytest.mark.parametrize(
    ("add", "is_minimal"),
    [
        ('show(text.replace("\'", ""))', lambda note: "'" in note and " " not in note),
        ("show(text.slice(0, 39))", lambda note: len(note) == 40),
        ("show(text); if (/[^ -~]/.test(text)) list.hidden = true", lambda note: not note.isascii()),
        ("show(text); if (text.includes(',')) list.style.opacity = 0", lambda note: "," in note),
    ],
)
async def test_breaking_on_some_values_is_fragile(browser, add, is_minimal):
    _, findings = await run_probes_on_app(browser, notes(add), STEPS, given=GIVEN)
    assert findings["input_fragile"].cap == PARTIAL
    assert is_minimal(findings["input_fragile"].values["note"])


async def test_dying_on_some_values_is_a_stub(browser):
    add = "show(text); if (text.includes('&')) setTimeout(() => document.body.innerHTML = '', 800)"
    _, findings = await run_probes_on_app(browser, notes(add), STEPS, given=GIVEN)
    assert findings["stub"].cap == FAIL


async def test_working_only_once_is_fragile_only_with_repeat(browser):
    once = notes(f"{KEEP}; go.onclick = null")
    assert (await run_probes_on_app(browser, once, STEPS, given=GIVEN))[1] == {}
    _, findings = await run_probes_on_app(browser, once, STEPS, given=GIVEN, repeat=True)
    assert "only once" in findings["input_fragile"].summary
    assert len(findings["input_fragile"].replay["rounds"]) == 2


async def test_every_finding_is_listed(browser):
    add = "show('Buy milk'); list.style.color = '#fff'; setTimeout(() => document.body.inert = true, 500)"
    _, findings = await run_probes_on_app(browser, notes(add), STEPS, given=GIVEN)
    assert {kind: found.cap for kind, found in findings.items()} == dict.fromkeys(
        ["unreachable", "stub", "hardcoded"], FAIL
    )


async def test_findings_against_a_models_witness_are_leads(browser):
    _, findings = await run_probes_on_app(browser, notes("show('Buy milk')"), STEPS, given=GIVEN, by_model=True)
    assert not findings["hardcoded"].binding


@pytest.mark.parametrize(
    ("app", "baseline", "where"),
    [
        (notes(), notes(), "on the baseline"),
        (notes("", "<script>setTimeout(show, 2000, 'Milk')</script>"), None, "left out"),
    ],
)
async def test_a_witness_that_proves_nothing_is_disputed(browser, app, baseline, where):
    found = (await run_probes_on_app(browser, app, FIXED, baseline=baseline))[1]["vacuous"]
    assert (found.cap, found.dispute, found.binding) == (None, "vacuous", True)
    assert where in found.summary


async def test_making_a_hidden_result_visible_is_not_vacuous(browser):
    hidden = notes(extra="<style>ul{color:#fff}</style>")
    assert (await run_probes_on_app(browser, notes(), FIXED, baseline=hidden))[1] == {}


async def test_a_baseline_is_played_once_for_all_submissions(browser):
    baseline, shared = InMemoryApp(notes("")), ExecutionCache()
    environments = [
        WitnessEnvironment(browser, make_environment(notes(extra=f"<p>{n}")), make_environment(baseline), shared)
        for n in range(3)
    ]
    await asyncio.gather(
        *(run_probes_on_app(browser, None, FIXED, environment=environment) for environment in environments)
    )
    assert len(baseline.requests) == 1


@pytest.mark.parametrize("test", ["< .5", "> .5"])
@pytest.mark.parametrize(("steps", "given"), [(FIXED, {}), (STEPS, GIVEN)], ids=["fixed", "varied"])
async def test_passing_by_chance_is_disputed_and_not_lowered(browser, test, steps, given):
    _, findings = await run_probes_on_app(browser, notes(f"if (Math.random() {test}) {{ {KEEP} }}"), steps, given=given)
    assert findings["flaky"].dispute == "flaky"
    assert all(found.cap is None or not found.binding for found in findings.values())


async def test_state_lost_on_reload_is_a_lead(browser):
    found = (await run_probes_on_app(browser, notes("show(text)"), FIXED))[1]["state_lost"]
    assert (found.cap, found.binding) == (PARTIAL, False)
    assert "a reload" in found.summary


@pytest.mark.parametrize(
    "way_out",
    [
        "<a href=#/about>About</a><script>onhashchange = () => list.replaceChildren()</script>",
        "<b role=tab aria-selected=true>List</b> <b role=tab onclick='list.replaceChildren()'>About</b>",
    ],
    ids=["link", "tab"],
)
async def test_state_lost_on_leaving_and_returning_is_a_lead(browser, way_out):
    _, findings = await run_probes_on_app(browser, notes(extra=way_out), FIXED)
    assert "leaving and returning" in findings["state_lost"].summary


@pytest.mark.parametrize("goes", ["list.replaceChildren()", "list.style = 'transition:.2s;opacity:0'"])
async def test_a_toast_is_not_lost_state(browser, goes):
    assert (await run_probes_on_app(browser, notes(f"show(text); setTimeout(() => {goes}, 4000)"), FIXED))[1] == {}


async def test_state_that_comes_back_unseen_is_lost(browser):
    _, findings = await run_probes_on_app(
        browser, notes(extra="<script>if (kept.length) list.style.opacity = 0</script>"), FIXED
    )
    assert "transparent" in findings["state_lost"].summary


async def observed(browser, add):
    baseline = notes("", "<script>throw new Error('old')</script>")
    app = notes(add, "<script>throw new Error('old')</script>")
    dossier = (await run_probes_on_app(browser, app, FIXED, baseline=baseline))[0].environment.evidence_store
    return [dossier.read_text(item) for item in dossier.filter_by_kind("observation")]


async def test_new_errors_and_empty_claims_are_observed(browser):
    errors, claim = await observed(browser, "show(text); show('Saved!'); throw new Error('new')")
    assert errors == "Error: new"
    assert "'Saved!'" in claim


@pytest.mark.parametrize("behind", ["keep(text)", "fetch('/', {method: 'POST'})", "indexedDB.open('d')"])
async def test_a_claim_with_something_behind_it_is_not_observed(browser, behind):
    assert await observed(browser, f"show(text); show('Saved!'); {behind}") == []
