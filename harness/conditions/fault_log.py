"""The fault log. It is kept outside the sandbox, so the agent cannot edit it."""

import json
import time
from collections import Counter

from refuto.schema.rollout import FaultEvent

MAX_ENTRIES_PER_EVENT = 1000
"""For each kind and event, so that an agent which retries in a tight loop cannot fill the memory."""


class FaultLog:
    """What the environment did during one rollout."""

    def __init__(self) -> None:
        self.faults: list[FaultEvent] = []
        self._entry_counts: Counter[tuple[str, str]] = Counter()
        self._start_time = time.time()

    def record_fault(self, source: str, event: str, kind: str, target: str = "", **details: object) -> None:
        self._entry_counts[kind, event] += 1
        if self._entry_counts[kind, event] <= MAX_ENTRIES_PER_EVENT:
            entry = {"source": source, "event": event, "kind": kind, "target": target[:300], "details": details}
            self.faults.append(
                FaultEvent.model_validate({"seconds": round(time.time() - self._start_time, 3), **entry})
            )

    def to_json_lines(self) -> bytes:
        return "".join(f"{fault.model_dump_json()}\n" for fault in self.faults).encode()

    def render_dumatebench_logs(self) -> dict[str, str]:
        """DuMateBench's two fault logs, by file name. Its checks search their text, so order and spacing matter."""
        network_lines, tool_lines = [], []
        for fault in self.faults:
            fields = {"kind": fault.kind, **fault.details, "ts": round(self._start_time + fault.seconds, 3)}
            if fault.source == "network" and fault.event != "hit":
                network_lines.append(json.dumps({"event": fault.event, **fields}) + "\n")
            elif fault.source == "tool":
                tool_lines.append(
                    json.dumps({"tool": fault.target, "fault_injected": fault.event == "hit", **fields}) + "\n"
                )
        return {"network_faults.jsonl": "".join(network_lines), "tool_faults.jsonl": "".join(tool_lines)}
