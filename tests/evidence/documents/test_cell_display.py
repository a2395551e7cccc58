import datetime
import random
from decimal import ROUND_HALF_UP, Decimal

import pytest

from refuto.evidence.documents.cell_display import format_values
from refuto.evidence.documents.workbook_loader import load_workbook
from tests.support.document_builders import make_workbook, save_document

ACCOUNTING = r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)'
TIMESTAMP = datetime.datetime(2027, 4, 6, 14, 24)


@pytest.mark.parametrize(
    ("number_format", "expected_by_value"),
    [
        ("0.0%", {0.075: "7.5%", -0.00001: "0.0%", "text": "text", True: "TRUE"}),
        ("0", {2.5: "3", -2.5: "-3"}),
        ("$#,##0.00", {1204.5: "$1,204.50", -1.005: "-$1.01"}),
        (ACCOUNTING, {1204.5: "$1,204.50", -3: "$(3.00)", 0: "$-", "n/a": "n/a"}),
        ("#,##0_);[Red](#,##0)", {-1204: "(1,204)", 0: "0"}),
        ("+0.0%;-0.0%", {0.05: "+5.0%", -0.05: "-5.0%"}),
        ("#,##0.00 [$€-407]", {1204.5: "1,204.50 €"}),
        ("¥#,##0元", {1204: "¥1,204元"}),
        ('[>=1000000]0.0,,"M";[>=1000]0,"K";0', {1250000: "1.3M", 2500: "3K", -5: "-5"}),
        ("(000) 000-0000", {5551234567: "(555) 123-4567"}),
        ("00000", {42: "00042"}),
        ("# ?/?", {1.25: "1 1/4"}),
        ("0.00E+00", {1250000: "1.25E+06"}),
        ('General" kg"', {5.5: "5.5 kg"}),
        ('@" kg"', {"five": "five kg", 5: "5"}),
        ('"a;b";;;"Approved"', {5: "a;b", -5: "", "Rejected": "Approved"}),
        ("mmmm yyyy", {TIMESTAMP: "April 2027"}),
        ("m/d/yyyy h:mm AM/PM", {TIMESTAMP: "4/6/2027 2:24 PM"}),
        ('yyyy"年"m"月"d"日";@', {TIMESTAMP: "2027年4月6日"}),
        (r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy", {TIMESTAMP: "Tuesday, April 06, 2027"}),
        ("[h]:mm", {datetime.timedelta(hours=30): "30:00"}),
        ("mm:ss.0", {datetime.time(0, 1, 2, 500_000): "01:02.5"}),
    ],
)
def test_number_format_gives_text_that_excel_displays(number_format, expected_by_value):
    assert format_values(list(expected_by_value), number_format) == list(expected_by_value.values())


def test_amounts_round_half_away_from_zero_across_batches():
    generator = random.Random(0)
    amounts = [Decimal(generator.randrange(10, 10**10)) / 1000 * generator.choice((1, -1)) for _ in range(10_001)]
    expected = [f"{amount.quantize(Decimal('0.01'), ROUND_HALF_UP):,}" for amount in amounts]
    assert format_values([float(amount) for amount in amounts], "#,##0.00") == expected


def test_arbitrary_format_code_does_not_raise():
    generator = random.Random(0)
    for _ in range(100):
        number_format = "".join(generator.choices('0#?.,%;"\\_*[]<=$-@ dmhE+/', k=generator.randrange(9)))
        assert len(format_values([-1.5, 0, 1e300, "x"], number_format)) == 4


def test_builtin_date_format_is_displayed_and_localized_format_is_reported(tmp_path):
    workbook = make_workbook([TIMESTAMP, TIMESTAMP, 5])
    for cell, number_format in zip(workbook.active[1], ["mm-dd-yy", "[$-407]mmmm", "0"], strict=True):
        cell.number_format = number_format
    sheet = load_workbook(save_document(workbook, tmp_path / "a.xlsx")).active_sheet
    assert (sheet.displayed, sheet.unsupported_formats) == ({(1, 1): "4/6/2027"}, {(1, 2): "[$-407]mmmm"})
