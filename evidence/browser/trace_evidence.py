"""Stores a witness execution as evidence: a text trace and a sequence of screenshots."""

import difflib
import json
from collections.abc import Iterator

from refuto.evidence.browser.evidence_facts import ScreenshotFacts, TraceFacts
from refuto.evidence.browser.runtime.execution_types import ReplaySpec, StepResult, WitnessRecording
from refuto.evidence.browser.runtime.page_event_log import ORIGIN, PageEventLog, sanitize_text
from refuto.evidence.browser.visibility.screenshot_analysis import is_blank
from refuto.schema.evidence import ClaimKind, Evidence, EvidenceStore
from refuto.schema.witness_steps import INPUT_STEP_KINDS

_MAX_ARIA_SNAPSHOT_LINES = 200
_MAX_SECTION_ENTRIES = 12


def store_trace(
    evidence_store: EvidenceStore,
    criterion_id: str,
    title: str,
    replay_spec: ReplaySpec,
    recording: WitnessRecording,
    *,
    is_probe: bool = False,
) -> Evidence:
    """Add the screenshots and the trace of `recording` to the evidence store, and return the trace."""
    screenshots: list[Evidence] = []
    look_ids: list[str] = []
    for label, image, is_look in _build_filmstrip(recording):
        proves: list[ClaimKind] = ["visual"] if not is_blank(image) else []
        screenshot = evidence_store.add_evidence(
            "screenshot",
            label,
            image,
            media_type="image/jpeg",
            proves=proves,
            criterion=criterion_id,
            facts=ScreenshotFacts(is_look=is_look),
        )
        screenshots.append(screenshot)
        look_ids += [screenshot.id] if is_look else []
    return evidence_store.add_evidence(
        "trace",
        title,
        sanitize_text("\n".join(format_trace_lines(replay_spec, recording)), None),
        proves=_get_proven_claims(recording),
        criterion=criterion_id,
        images=screenshots,
        facts=TraceFacts(
            witness_json=replay_spec.witness.dump_source(),
            replay_spec_json=replay_spec.model_dump(mode="json", exclude_defaults=True),
            passed=recording.passed,
            passed_user_checks=not recording.failure_message,
            look_screenshot_ids=tuple(look_ids),
            blocked_urls=tuple(recording.event_log.blocked_urls),
            resource_types=recording.event_log.blocked_resource_types,
            is_probe=is_probe or None,
        ),
    )


def format_trace_lines(replay_spec: ReplaySpec, recording: WitnessRecording) -> Iterator[str]:
    """Yield the lines of a trace's text. The text determines the evidence id."""
    if replay_spec.on_baseline:
        yield "Played on the baseline, the app before the edit."
    if replay_spec.by_hand:
        yield f"Played with the {replay_spec.by_hand} done by hand."
    if any(replay_spec.rounds):
        yield f"Values: {', then '.join(map(format_json, replay_spec.rounds))}"
    for step_result in recording.step_results:
        yield from format_step_result(step_result)
    yield f"Result: {describe_result(recording)}"
    if recording.final_snapshot and recording.final_snapshot.url != f"{ORIGIN}/":
        yield f"Address at the end: {sanitize_text(recording.final_snapshot.url.removeprefix(ORIGIN))}"
    yield from format_event_log(recording.event_log)
    if recording.aria_snapshots:
        yield from _format_aria_diff(*recording.aria_snapshots)


def describe_result(recording: WitnessRecording) -> str:
    """Return the outcome of `recording` as a clause."""
    if not recording.passed:
        return f"failed at {recording.failure_message}"
    if recording.failure_message:
        return f"every step passed for a script, but {recording.failure_message}"
    return "every step passed"


def format_event_log(event_log: PageEventLog, *, verbose: bool = False) -> Iterator[str]:
    """Yield errors and failed, blocked or non-GET requests. With `verbose`, yield all requests and console messages."""
    requests = sorted(
        (method, url, status)
        for method, url, status in event_log.requests
        if verbose or method != "GET" or int(status) >= 400
    )
    sections = {
        "Uncaught error": event_log.errors,
        "Request": [" ".join(request) for request in requests],
        "Not reached": [f"{sanitize_text(url)} ({reason})" for url, reason in event_log.blocked_urls.items()],
        "Console": [line for level, line in event_log.console if verbose or level == "error"],
    }
    for name, entries in sections.items():
        unique_entries = list(dict.fromkeys(entries))
        max_entries = len(unique_entries) if verbose else _MAX_SECTION_ENTRIES
        yield from (f"{name}: {entry}" for entry in unique_entries[:max_entries])
        if unique_entries[max_entries:]:
            yield f"{name}: and {len(unique_entries) - max_entries} more"


def format_json(data: object) -> str:
    return json.dumps(data, ensure_ascii=False)


def format_step_result(step_result: StepResult) -> Iterator[str]:
    step = step_result.step
    if step or step_result.fault or step_result.events:
        outcome = "FAILED" if step_result.fault else "ok"
        step_text = f" {step.kind} {sanitize_text(format_json(step.dump_source()[step.kind]), 600)}" if step else ""
        yield f"{step_result.label}:{step_text} -> {outcome}{f': {step_result.detail}' if step_result.detail else ''}"
    notes = filter(None, [step_result.warning, step_result.usability_failure])
    yield from (f"  {line}" for line in [*notes, *step_result.events[:_MAX_SECTION_ENTRIES]])


def _build_filmstrip(recording: WitnessRecording) -> list[tuple[str, bytes, bool]]:
    """Return (caption, screenshot, is_look) per frame. An action's caption goes on the frame that shows its result."""
    frames: list[tuple[str, bytes, bool]] = []
    pending_captions: list[str] = []

    def add_frame(screenshot: bytes) -> None:
        if frames and frames[-1][1] == screenshot and not frames[-1][2]:
            pending_captions.insert(0, frames.pop()[0])
        frames.append(("; ".join(pending_captions) or "At the start", screenshot, False))
        pending_captions.clear()

    for step_result in (step_result for step_result in recording.step_results if step_result.step):
        if step_result.screenshot and step_result.step and step_result.step.look:
            frames.append((step_result.step.look.claim, step_result.screenshot, True))
            pending_captions.clear()
            continue
        is_input = step_result.step is not None and step_result.step.kind in INPUT_STEP_KINDS
        if step_result.screenshot and is_input:
            add_frame(step_result.screenshot)  # Captured by the visibility check, before the action.
        pending_captions.append(_format_caption(step_result) + (" (failed)" if step_result.fault else ""))
        if step_result.screenshot and not is_input:
            add_frame(step_result.screenshot)
    if recording.screenshot:
        pending_captions += [] if pending_captions else ["at the end"]
        add_frame(recording.screenshot)
    return frames


def _format_caption(step_result: StepResult) -> str:
    words = [step_result.step.kind, *step_result.step.list_strings()] if step_result.step else []
    return sanitize_text(f"{step_result.label.removeprefix('step ')}. {' '.join(words)}", 70)


def _get_proven_claims(recording: WitnessRecording) -> list[ClaimKind]:
    if recording.action_failed:
        return []
    action_results = [
        step_result
        for step_result in recording.step_results
        if step_result.step and step_result.step.kind in (*INPUT_STEP_KINDS, "clock")
    ]
    screenshots = {step_result.screenshot for step_result in action_results[1:]} | {recording.screenshot}
    redrawn = (
        bool(action_results)
        and action_results[0].screenshot is not None
        and bool(screenshots - {action_results[0].screenshot, None})
    )
    changed = redrawn or recording.initial_snapshot != recording.final_snapshot or bool(recording.event_log.events)
    return ["static", "visual", "interactive"] if action_results and changed else ["static", "visual"]


def _format_aria_diff(before: str, after: str) -> Iterator[str]:
    """Yield the diff between two accessibility snapshots, or `after` itself if that is shorter."""
    lines = after.splitlines()
    diff = list(difflib.unified_diff(before.splitlines()[:5000], lines[:5000], n=1, lineterm=""))[2:]
    if len(diff) > len(lines):
        yield "Accessibility snapshot at the end:"
    else:
        yield "Accessibility snapshot, against the one after opening:" + ("" if diff else " no change")
        lines = ["…" if line.startswith("@@") else line for line in diff]
    yield from map(sanitize_text, lines[:_MAX_ARIA_SNAPSHOT_LINES])
    if lines[_MAX_ARIA_SNAPSHOT_LINES:]:
        yield f"… and {len(lines) - _MAX_ARIA_SNAPSHOT_LINES} more lines"
