"""Comparisons and agreement reports as people read them: a page, the terminal, a spreadsheet."""

from refuto.service.reports.comparison.html_page import render_comparison_html

__all__ = ["render_comparison_html"]
