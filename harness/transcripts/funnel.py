"""Counts what a build read, dropped and wrote, and records the reason for each drop."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Literal, TextIO, get_args

from pydantic import JsonValue

FunnelStage = Literal["conversations", "candidates"]
DropReason = Literal[
    "malformed",
    "trivial",
    "chat",
    "vague",
    "non_editing",
    "unsupported",
    "needs_service",
    "workspace_unrecoverable",
    "attachment_missing",
    "duplicate",
    "baseline_broken",
    "depends_on_solution",
    "over_limit",
    "error",
]


class CandidateDroppedError(Exception):
    """A conversation or a candidate cannot become a task."""

    def __init__(self, reason: DropReason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Funnel:
    """Writes a JSON line to `drops_file` for each drop, and passes malformed logs and errors to `report_problem`."""

    def __init__(self, drops_file: TextIO, report_problem: Callable[[str], None]) -> None:
        self.input_counts = Counter[FunnelStage]()
        self.task_counts = Counter[str]()
        """The written tasks, by their state."""
        self.error_count = 0
        """The number of drops and validations that ended in an error, which another build retries."""
        self._drop_counts = Counter[tuple[FunnelStage, DropReason]]()
        self._drops_file, self._report_problem = drops_file, report_problem

    def record_drop(self, source: str, reason: DropReason, detail: str, turn_numbers: tuple[int, ...] = ()) -> None:
        """Record a dropped candidate or, without `turn_numbers`, a dropped conversation."""
        self._drop_counts["candidates" if turn_numbers else "conversations", reason] += 1
        self.error_count += reason == "error"
        line = {"source": source, "turns": turn_numbers or None, "reason": reason, "detail": detail}
        self._drops_file.write(f"{json.dumps(line)}\n")
        if reason in ("malformed", "error"):
            self._report_problem(f"Skipped {source}: {detail}")

    def list_drop_counts(self, stage: FunnelStage) -> list[tuple[DropReason, int]]:
        return [(reason, count) for reason in get_args(DropReason) if (count := self._drop_counts[stage, reason])]

    def to_json(self) -> dict[str, JsonValue]:
        stages: dict[str, JsonValue] = {
            stage: {"count": self.input_counts[stage], "dropped": dict(self.list_drop_counts(stage))}
            for stage in get_args(FunnelStage)
        }
        return {**stages, "tasks": dict(sorted(self.task_counts.items()))}
