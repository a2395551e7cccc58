import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.utilities.text_decoding import decode_text
from tests.support.document_builders import make_image_bytes


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("", "utf-8"),
        ("Region,Client\r\nNorth,Café Müller\r\n", "cp1252"),
        ("It’s €5 – “net”\r\n", "cp1252"),
        ("Name,City\nIrène,Genève\nTea,£5\n", "cp1252"),
        ("Jméno;Město\nDvořák;Plzeň\n", "cp1250"),
        ('<meta charset="iso-8859-2"><p>Śląsk</p>', "iso8859-2"),
        ('<meta charset="iso-8859-15"><p>5 €</p>', "iso8859-15"),
        ("地区,收入\r\n华北,2500\r\n", "gbk"),
        ("地域,売上\r\n東京,2500\r\n", "cp932"),
        ("Регион;Выручка\r\nСевер;2500\r\n", "cp1251"),
        ('<meta charset="windows-1250"><p>Łódź</p>', "cp1250"),
        ("TODO: né", "utf-16"),
        ("TODO: finish the report", "utf-16-le"),
        ("né", "utf-8-sig"),
        ("1+1 and a+AGE-b ~{ x ~}", "ascii"),
        ("\x1b[31mfailed\x1b[0m\n", "ascii"),
        ('Add `<meta charset="gbk">` to the café page.', "utf-8"),
        ("x" * 300_000 + "é", "utf-8"),
        ("x," * 150_000 + "Café Müller", "cp1252"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_decode_text_restores_text(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@settings(max_examples=60)
@given(st.text(st.characters(exclude_categories=["Cc", "Cs", "Cf"])))
def test_decode_text_restores_any_utf8(text):
    assert decode_text(text.encode()) == text


def test_one_invalid_byte_does_not_change_the_rest_of_utf8_text():
    assert decode_text("华北 Café".encode() + b"\xff!") == "华北 Café\ufffd!"


def test_decode_text_returns_none_for_binary_data():
    assert decode_text(make_image_bytes()) is None
