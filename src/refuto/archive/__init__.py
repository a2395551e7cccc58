"""Persistent storage of runs, with their tasks, submissions, evidence, prompts and replies."""

from refuto.archive.run_archive import Archive
from refuto.archive.run_rows import RunRow

__all__ = ["Archive", "RunRow"]
