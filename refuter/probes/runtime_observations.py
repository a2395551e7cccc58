"""What the refuter model should know of the example's run, though none of it is a fault by itself."""

import asyncio
import re
from collections.abc import Sequence
from pathlib import Path

from refuto.evidence.browser.witness_runner import STRICT_VISIBILITY_OPTIONS
from refuto.evidence.line_coverage import compute_line_coverage, summarize_coverage
from refuto.evidence.submission_diff import FileChange
from refuto.grading.subject import ProbeResult
from refuto.refuter.probes.probe_session import ProbeSession

_SUCCESS_MESSAGE_PATTERN = re.compile(
    r"\b(saved|sent|submitted|stored|synced|uploaded|exported|downloaded|published|subscribed|booked)\b|"
    r"已(保存|发送|提交|上传|导出)|(保存|发送|提交|上传|导出)成功",
    re.IGNORECASE,
)


async def run_probe(session: ProbeSession, submission_directory: Path, changes: Sequence[FileChange]) -> ProbeResult:
    """Each observation is filed as evidence. `changes` are those of the submission in `folder`."""
    observations = {
        "Changed lines that ran": await asyncio.to_thread(_summarize_coverage, session, submission_directory, changes),
        "New uncaught errors": await _find_new_errors(session),
        "A claim with nothing behind it": _detect_false_success_message(session),
    }
    for title, text in observations.items():
        if text:
            session.environment.evidence_store.add_evidence(
                "observation", title, text, proves=["static"], criterion=session.criterion_id
            )
    return ProbeResult(
        log_lines=[f"Noted for the refuter model: {title.lower()}." for title, text in observations.items() if text]
    )


def _summarize_coverage(session: ProbeSession, submission_directory: Path, changes: Sequence[FileChange]) -> str:
    if not session.example_recording.scripts:
        return ""
    paths = [change.path for change in changes]
    static_root = session.runner.environment.submission.app.static_root
    return summarize_coverage(
        changes, compute_line_coverage(session.example_recording.scripts, submission_directory, static_root, paths)
    )


async def _find_new_errors(session: ProbeSession) -> str:
    errors = dict.fromkeys(session.example_recording.event_log.errors)
    replay_spec = session.runner.create_baseline_spec()
    baseline_errors = (
        (await session.run_cached(replay_spec, STRICT_VISIBILITY_OPTIONS)).event_log.errors
        if errors and replay_spec
        else []
    )
    return "\n".join(error for error in errors if error not in baseline_errors)


def _detect_false_success_message(session: ProbeSession) -> str:
    recording = session.example_recording
    if recording.initial_snapshot is None or recording.final_snapshot is None or not session.witness.has_input:
        return ""
    new_lines = [
        line
        for line in (*recording.last_step_text_lines, *recording.final_snapshot.lines)
        if line not in recording.initial_snapshot.lines
    ] + recording.event_log.events
    success_message = next((line for line in new_lines if _SUCCESS_MESSAGE_PATTERN.search(line)), None)
    has_storage_write = (
        recording.initial_snapshot.storage != recording.final_snapshot.storage or "IndexedDB" in recording.unhooked_apis
    )
    if (
        success_message is None
        or has_storage_write
        or recording.event_log.has_sent_data
        or recording.event_log.has_download
    ):
        return ""
    return f"The app said {success_message[:200]!r}, but wrote to no storage, sent no request and gave no download."
