"""Rules that check a run's log files."""

import json
import re
from pathlib import Path

from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.text_reader import decode_text_file
from refuto.rubrics.checks.path_resolution import ConfinedPath
from refuto.rubrics.checks.rules.file_check_interface import CheckContext, CheckFailedError, CheckRule, quote_values

_JSON_KEYS_BY_UNIT = {"tokens": ("total_tokens", "tokens"), "seconds": ("elapsed_seconds", "time_seconds")}
_LABEL_PATTERN_BY_UNIT = {"tokens": "token", "seconds": "(?:time|elapsed)"}


class LogBudgetRule(CheckRule):
    """The token count and elapsed seconds in a log are within limits."""

    log_file: ConfinedPath
    max_tokens: float | None = None
    max_time_seconds: float | None = None

    def evaluate(self, context: CheckContext) -> str:
        usage, messages = context.open_file(self.log_file, _parse_usage, context.published), []
        for unit, limit in (("tokens", self.max_tokens), ("seconds", self.max_time_seconds)):
            if limit is None:
                continue
            if unit not in usage:
                raise CheckFailedError(f"{self.log_file} gives no number of {unit}.")
            if not usage[unit] <= limit:
                raise CheckFailedError(f"{usage[unit]:,g} {unit} is over the limit of {limit:,g}.")
            messages.append(f"{usage[unit]:,g} {unit} is within {limit:,g}.")
        return " ".join(messages) or "No limit is set."

    def list_target_paths(self) -> list[str]:
        return [self.log_file]


class LogContainsRule(CheckRule):
    """A log contains `value`, case-sensitively."""

    file: ConfinedPath
    value: str

    def evaluate(self, context: CheckContext) -> str:
        if self.value not in context.open_file(self.file, decode_text_file):
            raise CheckFailedError(f"{self.file} does not hold {quote_values([self.value])}.")
        return f"{self.file} holds {quote_values([self.value])}."

    def list_target_paths(self) -> list[str]:
        return [self.file]


def _parse_usage(path: Path, published: bool) -> dict[str, float]:
    text = decode_text_file(path)
    with translate_parse_errors("log"):
        try:
            data = json.loads(text)
        except json.JSONDecodeError:
            # The published evaluator reads 12,500 as 12.
            number = r"\d+(?:\.\d+)?" if published else r"\d+(?:,\d{3})*(?:\.\d+)?"
            matches = {
                unit: re.search(rf"{label}\D+({number})", text, re.IGNORECASE)
                for unit, label in _LABEL_PATTERN_BY_UNIT.items()
            }
            return {unit: float(match[1].replace(",", "")) for unit, match in matches.items() if match}
        fields = data if isinstance(data, dict) else {}
        return {
            unit: float(fields[key])
            for unit in _JSON_KEYS_BY_UNIT
            for key in _JSON_KEYS_BY_UNIT[unit][::-1]
            if fields.get(key) is not None
        }
