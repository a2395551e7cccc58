"""Tests of `calendar_no_overlap`."""

import pytest

from tests.support.check_statuses import ERROR, FAIL, PASS
from tests.support.document_builders import (
    write_file,
)


@pytest.mark.parametrize(
    ("first_event", "statuses"),
    [
        ("DTSTART:20260309T080000Z\nDTEND:20260309T090000Z", (PASS, PASS)),
        ("DTSTART:20260309T080000Z\nDURATION:PT2H", (FAIL, ERROR)),
        ("DTSTART;TZID=Asia/Shanghai:20260309T163000\nDTEND;TZID=Asia/Shanghai:20260309T173000", (FAIL, FAIL)),
        ("DTSTART:20260302T090000Z\nDTEND:20260302T100000Z\nRRULE:FREQ=WEEKLY", (FAIL, PASS)),
        ("DTSTART;VALUE=DATE:20260308\nDTEND;VALUE=DATE:20260309", (PASS, ERROR)),
    ],
)
async def test_calendar_no_overlap_handles_durations_time_zones_and_recurrence(
    status_getter, tmp_path, first_event, statuses
):
    events = [first_event, "DTSTART:20260309T090000\nDTEND:20260309T100000"]
    body = "".join(f"BEGIN:VEVENT\nUID:{n}\n{event}\nEND:VEVENT\n" for n, event in enumerate(events))
    write_file(tmp_path / "calendar/Ana.ics", f"BEGIN:VCALENDAR\n{body}END:VCALENDAR\n")
    assert await status_getter("calendar_no_overlap", username="Ana") == statuses
