"""Checks that a web baseline installs, builds, starts and renders."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from refuto.errors import DEPENDENCY_UNAVAILABLE, LAUNCH_PLAN_UNKNOWN, JudgingError
from refuto.evidence.apps import prepare_app
from refuto.evidence.apps.preparation_error import summarize_log
from refuto.evidence.browser.runtime.browser_pool import BrowserPool, open_browser
from refuto.evidence.browser.runtime.execution_types import AppEnvironment
from refuto.evidence.browser.runtime.external_request_policy import CdnCache, ExternalRequestPolicy
from refuto.harness.task_validation import has_app_files
from refuto.harness.transcripts.funnel import CandidateDroppedError
from refuto.judge.engine import Engine
from refuto.judge.web.route_evidence import collect_route_evidence
from refuto.schema.evidence import EvidenceStore


@dataclass(frozen=True)
class RenderedPage:
    """The entry page of an app."""

    text: str
    screenshot: bytes
    """A JPEG of the first viewport."""


async def render_baseline(directory: Path, engine: Engine, offline: bool) -> RenderedPage | None:
    """Return the entry page of the app in `directory`, or None if it has only inputs for a new app.

    Raises:
        CandidateDroppedError: The app does not start or render.
        JudgingError: The check could not be made.
    """
    if not has_app_files(directory):
        return None
    preparation = await prepare_app(directory, None, engine.settings, engine.resources)
    if (restriction := preparation.restriction) is not None:
        raise _create_restriction_error(restriction.error_code, restriction.message)
    if preparation.app is None:
        raise CandidateDroppedError("baseline_broken", f"it does not start: {summarize_log(preparation.log)}")
    browser, evidence_store = await engine.resources.get_or_open(BrowserPool, open_browser), EvidenceStore()
    cdn_cache = await engine.resources.get_or_open(
        CdnCache, lambda: nullcontext(CdnCache(engine.settings.cache_dir / "cdn", browser.settings.cdn_origins))
    )
    request_policy = ExternalRequestPolicy(None if offline else cdn_cache)
    environment = AppEnvironment(preparation.app, directory, external_policy=request_policy)
    try:
        page, *_ = await collect_route_evidence(browser, environment, evidence_store, ["/"])
    except JudgingError as error:
        raise _create_restriction_error(error.error_code, str(error)) from error
    if "visual" not in page.proves:
        raise CandidateDroppedError("baseline_broken", "its entry page is blank or an error page")
    return RenderedPage(evidence_store.read_text(page), evidence_store.read_bytes(evidence_store[page.pictures[0]]))


def _create_restriction_error(error_code: str, message: str) -> Exception:
    if error_code == DEPENDENCY_UNAVAILABLE:
        return CandidateDroppedError("needs_service", message)
    if error_code == LAUNCH_PLAN_UNKNOWN:
        return CandidateDroppedError("baseline_broken", message)
    return JudgingError(message, error_code=error_code)
