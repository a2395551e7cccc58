"""Rendering runs as one self-contained HTML file."""

import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from refuto.archive import Archive
from refuto.judge.subject_registry import get_subject_class
from refuto.schema.run import Run
from refuto.service.reports import formatting
from refuto.service.reports.runs.evidence_presenter import EvidencePresenter
from refuto.utilities.atomic_write import write_file_atomically


@cache
def get_template_environment(*packages: str) -> Environment:
    """Templates from the `templates/` folder of each package, and then the house's own. Everything is escaped."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, "refuto.service.reports.runs")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"score": formatting.format_score, "money": formatting.format_cost, "quoted": shlex.quote}
    environment.globals["scale_of"] = lambda run: get_subject_class(run.job.task.kind).scale
    return environment


def render_report(runs: Sequence[Run], archive: Archive) -> str:
    return (
        get_template_environment()
        .get_template("report.html")
        .render(shown=[EvidencePresenter(run, archive.blobs) for run in runs])
    )


def write_report(runs: Sequence[Run], archive: Archive, path: Path) -> Path:
    return write_file_atomically(path, render_report(runs, archive))
