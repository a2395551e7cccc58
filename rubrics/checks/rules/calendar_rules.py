"""The rule that checks a calendar for overlapping events."""

import datetime as dt
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from pydantic import StringConstraints

from refuto.evidence.documents.parsed_document import UnreadableFileError
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.text_reader import decode_text_file
from refuto.rubrics.checks.rules.file_check_interface import CheckContext, CheckFailedError, CheckRule, quote_values

Username = Annotated[str, StringConstraints(pattern=r"^[^/\\.\x00][^/\\\x00]*$")]
CalendarEvent = tuple[dt.datetime, dt.datetime, str]

_RECURRENCE_HORIZON = dt.timedelta(days=2 * 366)
"""Recurring events are expanded for this long after the latest event start."""


class CalendarNoOverlapRule(CheckRule):
    """No event in `calendar/<username>.ics` begins before another ends."""

    username: Username

    def evaluate(self, context: CheckContext) -> str:
        read_events = _read_events_as_published if context.published else _read_events
        events = sorted(context.open_file(self.list_target_paths()[0], read_events), key=_get_start)
        for (_, end, first), (start, _, second) in pairwise(events):
            if end > start:
                raise CheckFailedError(f"{quote_values([first, second])} overlap at {start.isoformat()}.")
        return f"None of the {len(events):,} events overlap."

    def list_target_paths(self) -> list[str]:
        return [f"calendar/{self.username}.ics"]


def read_calendar(path: Path) -> Any:
    import icalendar

    with translate_parse_errors("calendar"):
        calendar = icalendar.Calendar.from_ical(decode_text_file(path).encode())
    if calendar.name != "VCALENDAR":
        raise UnreadableFileError("it holds no VCALENDAR")
    return calendar


def _get_start(event: CalendarEvent) -> dt.datetime:
    return event[0]


def _ensure_timezone(timestamp: Any) -> dt.datetime:
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=dt.UTC)  # type: ignore[no-any-return]


def _read_events_as_published(path: Path) -> list[CalendarEvent]:
    events = read_calendar(path).walk("VEVENT")
    with translate_parse_errors("calendar"):
        sorted_events = sorted(events, key=lambda event: _ensure_timezone(event["DTSTART"].dt))
        # The published evaluator never reads the last event's DTEND.
        ends = [*(event["DTEND"] for event in sorted_events[:-1]), *(event["DTSTART"] for event in sorted_events[-1:])]
        pairs = zip(sorted_events, ends, strict=True)
        return [
            (_ensure_timezone(event["DTSTART"].dt), _ensure_timezone(end.dt), str(event.get("SUMMARY")))
            for event, end in pairs
        ]


def _read_events(path: Path) -> list[CalendarEvent]:
    calendar = read_calendar(path)
    with translate_parse_errors("calendar"):
        return list(_iter_occurrences(calendar))


def _iter_occurrences(calendar: Any) -> Iterator[CalendarEvent]:
    """Yield each occurrence of each event, except all-day and cancelled events, which do not block time."""
    import recurring_ical_events

    starts = [event.start for event in calendar.walk("VEVENT")]
    days = [dt.date(start.year, start.month, start.day) for start in starts]
    span = (min(days) - dt.timedelta(days=1), max(days) + _RECURRENCE_HORIZON) if days else None
    for event in recurring_ical_events.of(calendar).between(*span) if span else ():
        if isinstance(event.start, dt.datetime) and event.get("STATUS") != "CANCELLED":
            yield _ensure_timezone(event.start), _ensure_timezone(event.end), str(event.get("SUMMARY"))
