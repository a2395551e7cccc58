"""Tests of `file_format_valid`."""

import pytest

from tests.support.check_statuses import ERROR, FAIL, PASS, UNSUPPORTED
from tests.support.document_builders import (
    make_image_bytes,
    make_pdf_bytes,
    make_pdf_text_stream,
    write_file,
)


@pytest.mark.parametrize(
    ("name", "content", "statuses"),
    [
        ("a.png", make_image_bytes(), (PASS, FAIL)),
        ("a.JPG", make_image_bytes("JPEG"), (PASS, FAIL)),
        ("a.png", make_image_bytes("JPEG"), (FAIL, FAIL)),
        ("a.png", make_image_bytes(size=(99, 99))[:-40], (FAIL, FAIL)),
        ("a.pdf", b"%PDF-1.7\n", (FAIL, PASS)),
        ("a.pdf", make_pdf_bytes(make_pdf_text_stream("x")), (PASS, PASS)),
        ("a.json", b'\xef\xbb\xbf{"a": 1}', (PASS, FAIL)),
        ("a.json", b"{", (FAIL, FAIL)),
        ("a.xml", b"<a>", (FAIL, PASS)),
        ("a.yaml", b"a: [", (FAIL, PASS)),
        ("a.toml", b"a = ", (FAIL, FAIL)),
        ("a.toml", b"\xef\xbb\xbfa = {\r\n  b = 1,\r\n}\r\n", (PASS, FAIL)),
        ("a.ipynb", b"print(1)", (FAIL, FAIL)),
        ("a.sqlite", b"", (FAIL, FAIL)),
        ("a.db", b"\0\0DUCK", (ERROR, FAIL)),
        ("a.txt", b"\xff\x00\xfe", (FAIL, FAIL)),
        ("a.svg", b"<html/>", (FAIL, PASS)),
        ("a.ics", b"END:VCALENDAR BEGIN:VCALENDAR", (FAIL, PASS)),
        pytest.param("a.doc", b"just text", (FAIL, FAIL), marks=pytest.mark.office),
        ("a.mp4", b"just text", (FAIL, FAIL)),
        ("a.dwg", b"AC1032", (UNSUPPORTED, FAIL)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_file_format_valid_parses_file_in_its_format(status_getter, tmp_path, name, content, statuses):
    write_file(tmp_path / name, content)
    assert await status_getter("evaluate_file_format_valid", file=name) == statuses
