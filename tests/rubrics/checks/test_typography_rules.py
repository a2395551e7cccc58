"""Tests of the formatting rules for Word documents and slides."""

from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.shared import Pt

from tests.support.check_statuses import FAIL, PASS
from tests.support.document_builders import (
    add_text_box,
    make_presentation,
    make_word_document,
    save_document,
)


async def test_word_rules_resolve_inherited_formatting_and_split_runs(check_runner, status_getter, tmp_path):
    document = make_word_document("Body")
    document.add_heading("Plan", 1)
    document.styles["Normal"].font.size = Pt(13)
    document.styles["Normal"].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.JUSTIFY
    paragraph = document.add_paragraph()
    for text, bold in (("Dead", True), ("line", True), (" soon", None), (" ", True)):
        paragraph.add_run(text).bold = bold
    save_document(document, tmp_path / "a.docx")
    for match, statuses in [
        ({"text": "Plan", "bold": True, "font_size_pt": 14, "font_name": "Calibri"}, (PASS, FAIL)),
        ({"paragraph_number": 1, "bold": False, "font_size_pt": 13, "color_rgb": "000000"}, (PASS, FAIL)),
        ({"text": "Plan", "bold": False}, (FAIL, FAIL)),
        ({"run_text": "Deadline", "bold": True}, (PASS, FAIL)),
        ({"run_text": "line soon", "bold": True}, (FAIL, FAIL)),
        ({"paragraph_index": 2, "run_index": 1, "bold": True}, (PASS, PASS)),
    ]:
        assert await status_getter("docx_font_style", file="a.docx", matches=[match]) == statuses
    paragraph_match = {
        "text": "Plan",
        "style_name": "Heading 1",
        "alignment": "Justify",
        "space_before_pt": 24,
        "left_indent_pt": 0,
    }
    assert await status_getter("docx_paragraph_format", file="a.docx", matches=[paragraph_match]) == (PASS, FAIL)
    result = await check_runner("docx_font_style", file="a.docx", matches=[{"text": "Body", "font_size_pt": 12}])
    assert result.detail == "At text 'Body': font_size_pt is 13.0, not 12.0."


async def test_slide_rule_resolves_inherited_and_grouped_formatting(status_getter, tmp_path):
    slides = make_presentation("Roadmap")
    add_text_box(slides.slides[0].shapes.add_group_shape(), "grouped").text_frame.paragraphs[0].runs[0].font.bold = True
    save_document(slides, tmp_path / "a.pptx")
    for match, statuses in [
        ({"text": "Roadmap", "font_size_pt": 44, "font_name": "Calibri", "color_rgb": "000000"}, (PASS, FAIL)),
        ({"run_text": "grouped", "bold": True, "font_size_pt": 18}, (PASS, FAIL)),
        ({"slide_number": 2, "bold": False}, (FAIL, FAIL)),
    ]:
        assert await status_getter("pptx_text_style", file="a.pptx", matches=[match]) == statuses
