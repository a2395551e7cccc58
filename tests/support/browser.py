"""Apps made of a few strings, played and probed in a real Chromium."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from refuto.evidence.app_protocol import AppResponse
from refuto.evidence.browser.runtime.browser_pool import open_browser
from refuto.evidence.browser.runtime.execution_types import AppEnvironment, ExecutionOptions, ReplaySpec
from refuto.evidence.browser.runtime.external_request_policy import ExternalRequestPolicy
from refuto.evidence.browser.steps.step_runner import execute_witness
from refuto.evidence.browser.witness_runner import WitnessEnvironment, WitnessRunner
from refuto.judge.web.example_execution import run_example
from refuto.refuter.probes import run_probes
from refuto.refuter.probes.probe_session import ProbeEnvironment, ProbeSession
from refuto.schema.base_models import compute_sha256
from refuto.schema.evidence import EvidenceStore
from refuto.schema.witness import Witness

STRICT_OPTIONS = ExecutionOptions(
    visibility_mode="pixels", strict_visibility=True, check_liveness=True, capture_screenshots=True
)
HTML_HEAD = "<!doctype html><meta charset=utf-8><style>body { font: 16px sans-serif; margin: 20px }</style>"


@pytest.fixture(scope="session")
async def browser():
    async with open_browser() as pool:
        yield pool


class InMemoryApp:
    """An app that serves strings. A value may also be a Response, or an async function of the request."""

    static_root = Path()

    def __init__(self, html, other_pages=None):
        self.pages = {"/": html, **(other_pages or {})}
        self.key = compute_sha256(repr(self.pages))
        self.requests = []

    def open(self):
        return nullcontext(self)

    async def fetch(self, request):
        self.requests.append(request)
        path = request.target.partition("?")[0]
        page = self.pages.get(path, AppResponse(404, [("Content-Type", "text/plain")], b"Not found"))
        if callable(page):
            return await page(request)
        if isinstance(page, AppResponse):
            return page
        if path.endswith(".js"):
            return AppResponse(200, [("Content-Type", "text/javascript")], page.encode())
        return AppResponse(200, [("Content-Type", "text/html; charset=utf-8")], (HTML_HEAD + page).encode())


def make_environment(app, task_directory=Path(), external_policy=None):
    return AppEnvironment(
        InMemoryApp(app) if isinstance(app, str) else app,
        task_directory,
        external_policy=external_policy or ExternalRequestPolicy(),
    )


async def run_steps(browser, app, steps, options=STRICT_OPTIONS, *, real_time=False, **environment_fields):
    replay_spec = ReplaySpec(witness=Witness.model_validate({"steps": steps}), rounds=[{}])
    return await execute_witness(
        browser, make_environment(app, **environment_fields), replay_spec, replace(options, patient=real_time)
    )


async def run_probes_on_app(
    browser, app, steps, *, baseline=None, by_model=False, weighed=False, environment=None, **witness
):
    """The experiment, and its findings by kind. The example must pass as a script would have it."""
    environment = environment or WitnessEnvironment(
        browser, make_environment(app), baseline and make_environment(baseline)
    )
    runner = WitnessRunner(environment, Witness.model_validate({"steps": steps, **witness}))
    example_result = await run_example(runner, by_model=by_model, capture_coverage=weighed)
    session = ProbeSession(
        ProbeEnvironment(EvidenceStore(), has_refuter_model=weighed),
        "c",
        example_result,
        is_model_authored=by_model,
        preserve=False,
    )
    assert session.example_recording.passed, session.example_recording.failure_message
    probe_result = await run_probes(session, Path(), [])
    return session, {finding.kind: finding for finding in probe_result.findings}
