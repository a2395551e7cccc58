"""The HTML report, and the house style that every page shares."""

from refuto.service.reports.runs.evidence_presenter import EvidencePresenter
from refuto.service.reports.runs.html_report import get_template_environment, render_report, write_report

__all__ = ["EvidencePresenter", "get_template_environment", "render_report", "write_report"]
