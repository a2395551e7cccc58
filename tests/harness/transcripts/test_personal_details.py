"""Tests for replacing personal details."""

import re
import time
from datetime import datetime

import pytest

from refuto.harness.transcripts.personal_details import PersonalDetailRedactor
from refuto.harness.transcripts.private_value_search import ValueReplacer


def redact_message(text):
    return PersonalDetailRedactor([text]).redact_text(text)


@pytest.mark.parametrize(
    ("template", "detail"),
    [
        ("Write to {}.", "first.last+shop@mail.shop-domain.org"),
        ('"a\\n{}"', "first@shop-domain.org"),
        ("Call {} today", "+44 20 7946 0958"),
        ("tel:{}", "+12025550143"),
        ("Office: {}", "(202) 555-0143"),
        ("Office: {}", "202.555.0143"),
        ("My mobile is {}", "07700 900123"),
        ("我的手机号是{}", "13800138000"),
        ("Card {}", "4012 8888 8888 1881"),
        ("IBAN {}", "GB82 WEST 1234 5698 7654 32"),
        ("Pay into {}.", "DE00 1111 2222 3333 4444 55"),
        ("Passport no. {}", "X1234567"),
        ("The door code is {}.", "8264"),
        ("The importer key is {} if you need it", "ik_live_0a1b2c3d4e5f"),
        ("Ask her on {}", "020 7946 0958"),
        ("Write to {}", "first.last@example.org"),
        ("SSN {}", "078-05-1120"),
        ("The server is {}.", "93.184.216.34"),
        ("See /Users/{}/notes", "firstlast"),
        ("See C:\\Users\\{}\\notes", "firstlast"),
        ("See /home/{}/notes", "firstlast"),
        ("The password for the admin page is {}.", "Tr0ub4dor&3"),
    ],
)
def test_detail_is_replaced_and_its_context_is_kept(template, detail):
    prefix, suffix = template.split("{}")
    redacted = redact_message(template.format(detail))
    assert detail not in redacted and redacted.startswith(prefix) and redacted.endswith(suffix)


@pytest.mark.parametrize(
    "text",
    [
        "logo@2x.png react@18.2.0 git@github.com:a/b you@example.com",
        "2027-01-09 127.0.0.1 version 1.2.3.4 x = 0.4012888888881881",
        "Test with 4242 4242 4242 4242. The password is required, and must be 12-character or longer.",
        "The password is sha256 hashed, and the token base64-encoded.",
        "The phone layout was changed on 2027-01-09 12:00.",
    ],
)
def test_technical_terms_and_placeholders_are_unchanged(text):
    assert redact_message(text) == text


def test_source_code_that_resembles_a_detail_is_unchanged():
    code = 'seed = seed * 1664525 +1013904223; <path d="M10 202.555.0143 12.53.14.25"/> <a href="/home/shop/">'
    assert PersonalDetailRedactor([]).redact_text(code) == code


def test_equal_values_get_equal_surrogates_in_messages_and_files():
    redactor = PersonalDetailRedactor(["Phone 07700 900123"])
    assert redactor.redact_text("a@shop.org b@shop.org A@SHOP.ORG") == (
        "person1@example.com person2@example.com PERSON1@example.com"
    )
    assert redactor.redact_text("<p>07700 900123</p>") == "<p>55555 550001</p>"


@pytest.mark.slow
def test_table_with_many_different_details_is_redacted_quickly():
    start_time = time.process_time()
    redacted = redact_message("".join(f"020 7946 {n:05},user{n}@shop.org\n" for n in range(20_000)))
    assert time.process_time() - start_time < 10
    assert "020 7946" not in redacted and "shop.org" not in redacted and len(set(redacted.split("\n"))) == 20_001


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["a", "a@", "1", "1 ", "+1", "a.", "password ", "phone 1", "AB12"])
def test_repetitive_text_is_redacted_in_linear_time(unit):
    start_time = time.process_time()
    redact_message(unit * (200_000 // len(unit)))
    assert time.process_time() - start_time < 5


def test_values_that_a_model_found_keep_their_shape_and_their_duplicates():
    replacer = ValueReplacer(["Mark McLee", "Mark", "02139", "王伟", "a", " "])
    text = replacer.replace_values("Mark McLee,mark.mclee,MARK,02139,王伟说,mark a Market")
    full_name, user_name, first_name, postal_code, sentence, other_words = text.split(",")
    assert re.fullmatch(r"[A-Z][a-z]{3} [A-Z][a-z][A-Z][a-z]{2}", full_name) and full_name != "Mark McLee"
    assert (user_name, first_name) == (full_name.lower().replace(" ", "."), full_name[:4].upper())
    assert re.fullmatch(r"0\d{4}", postal_code) and postal_code != "02139"
    assert re.fullmatch("[a-z]{2}说", sentence) and other_words == "mark a Market"


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %B %Y", "%b %d, %Y"])
def test_date_that_a_model_found_becomes_another_day_of_its_month(date_format):
    text = datetime(2011, 2, 27).strftime(date_format)
    date = datetime.strptime(ValueReplacer([text]).replace_values(text), date_format)
    assert (date.year, date.month) == (2011, 2) and date.day != 27
