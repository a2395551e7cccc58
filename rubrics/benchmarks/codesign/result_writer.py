"""The run folder that the benchmark's own tools read: cases, journal, render statuses and each stage's evidence."""

import json
import mimetypes
import shutil
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from refuto.rubrics.benchmarks.codesign.dataset_reader import PROJECT_DIRECTORY, QUERIES_FILE, CodesignCase
from refuto.schema.evidence import Evidence
from refuto.schema.run import Run
from refuto.schema.verdicts import CriterionResult
from refuto.utilities.atomic_write import write_file_atomically


class ResultWriter:
    """Starts the folder afresh, since the archive is what survives a kill, and adds to it one run at a time."""

    def __init__(
        self, output_directory: Path, submissions: list[tuple[CodesignCase, Path]], read_blob: Callable[[str], bytes]
    ) -> None:
        """`answers` pairs each case with its submission; `read` gives the evidence that has a hash."""
        self._output_directory, self._read_blob = output_directory, read_blob
        self._cases = {case.task.id: case for case, _ in submissions}
        self._render_statuses: dict[str, dict[str, Any]] = {}
        shutil.rmtree(output_directory / "artifacts", ignore_errors=True)
        _write_json(
            output_directory / "cases.json", [_build_case_entry(case, submission) for case, submission in submissions]
        )
        _write_json(output_directory / "render_status.json", self._render_statuses)
        (output_directory / "journal.jsonl").write_bytes(b"")

    def add_run(self, run: Run) -> None:
        event: dict[str, Any] = {"type": "error", "uuid": run.task, "error": run.error}
        if run.status == "done":
            artifacts_directory = self._output_directory / "artifacts" / run.task
            _write_json(
                artifacts_directory / "judge" / "judge.json",
                self._build_result(run, artifacts_directory / "judge", final=False),
            )
            event = {"type": "result", "value": self._build_result(run, artifacts_directory / "refute", final=True)}
            _write_json(artifacts_directory / "refute" / "verified.json", event["value"])
            self._render_statuses[run.task] = self._build_render_status(run, artifacts_directory / "judge")
            _write_json(self._output_directory / "render_status.json", self._render_statuses)
        with (self._output_directory / "journal.jsonl").open("a", encoding="utf-8") as journal_file:
            journal_file.write(json.dumps(event) + "\n")

    def _build_result(self, run: Run, stage_directory: Path, final: bool) -> dict[str, Any]:
        evidence = {item.id: item for item in run.evidence}
        results = {result.id: result for result in run.criteria}
        case = self._cases[run.task]
        requirements = [
            {"req": text, **self._build_requirement(results[criterion.id], evidence, stage_directory, final)}
            for text, criterion in zip(case.criteria, case.task.criteria, strict=True)
        ]
        return {"uuid": run.task, "notes": f"Refuto run {run.id}.", "requirements": requirements}

    def _build_requirement(
        self, result: CriterionResult, evidence: Mapping[str, Evidence], stage_directory: Path, final: bool
    ) -> dict[str, Any]:
        rulings, findings = result.rulings[:1], result.findings if final else ()
        citations = chain(*(ruling.citations for ruling in rulings), *(finding.citations for finding in findings))
        cited = [evidence[citation.evidence] for citation in citations if citation.evidence in evidence]
        cited += [evidence[image_id] for item in cited for image_id in item.pictures]
        reasons = [ruling.rationale for ruling in rulings] + [
            f"{finding.kind}: {finding.summary}" for finding in findings
        ]
        saved = {path.name: item for item in cited if (path := self._save_evidence(item, stage_directory))}
        in_browser = any({"visual", "interactive"} & set(item.proves) for item in saved.values())
        return {
            "verdict": result.verdict if final else result.initial,
            "evidence": "\n".join(reasons).strip() or "See the evidence files.",
            "verification_method": "playwright" if in_browser else "static",
            "evidence_files": list(saved),
        }

    def _build_render_status(self, run: Run, stage_directory: Path) -> dict[str, Any]:
        page, dom = (next((item for item in run.evidence if item.kind == kind), None) for kind in ("page", "dom"))
        if page and dom and "visual" in page.proves and (path := self._save_evidence(dom, stage_directory)):
            page_fields = {"body_words": len(self._read_blob(page.sha256).split()), "dom_path": str(path.resolve())}
            return {"status": "RENDER_OK", "process_rc": 0, "render_rc": 0, **page_fields}
        return {"status": "RENDER_FAIL", "process_rc": 1, "render_rc": None, "body_words": 0, "dom_path": ""}

    def _save_evidence(self, item: Evidence, stage_directory: Path) -> Path | None:
        """The format takes no empty file. Text is saved as .txt, so that no submitted page runs when opened."""
        if not (data := self._read_blob(item.sha256)):
            return None
        path = (
            stage_directory / f"{item.id}{'.txt' if item.is_text else mimetypes.guess_extension(item.media_type) or ''}"
        )
        write_file_atomically(path, data)
        return path


def _build_case_entry(case: CodesignCase, submission: Path) -> dict[str, Any]:
    paths = {"base": case.directory / PROJECT_DIRECTORY, "ws": submission, "query": case.directory / QUERIES_FILE}
    absolute = {key: str(path.resolve()) for key, path in paths.items()}
    return {"uuid": case.task.id, **absolute, "rubrics": [{"req": text} for text in case.criteria]}


def _write_json(path: Path, value: object) -> None:
    write_file_atomically(path, json.dumps(value, indent=2) + "\n")
