"""Data models of tasks, witnesses, evidence, verdicts and runs."""
