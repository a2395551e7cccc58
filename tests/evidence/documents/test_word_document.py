import io
import random

import pytest
from docx.enum.style import WD_STYLE_TYPE
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE

from refuto.evidence.documents.counter_formats import format_counter
from refuto.evidence.documents.libreoffice_converter import get_converter_pool
from refuto.evidence.documents.pdf_reader import extract_page_texts
from refuto.evidence.documents.word_blocks import extract_word_blocks
from refuto.evidence.documents.word_document import open_printed_document
from tests.support.document_builders import make_word_document, save_document
from tests.support.word_xml import (
    NAMESPACES,
    add_part,
    append_merged_part,
    append_xml,
    make_document,
    make_field,
    make_paragraph,
    make_run,
)

DELETED_RUN = "<w:del><w:r><w:delText>old</w:delText></w:r></w:del>"


@pytest.fixture
def read_lines(tmp_path):
    def read_printed_lines(document):
        body, auxiliary = extract_word_blocks(open_printed_document(save_document(document, tmp_path / "a.docx")))
        return list(filter(None, map(str, [*body, *auxiliary])))

    return read_printed_lines


def make_row(*texts, properties=""):
    cells = "".join(f"<w:tc>{make_paragraph(text)}</w:tc>" for text in texts)
    return f"<w:tr><w:trPr>{properties}</w:trPr>{cells}</w:tr>"


def make_numbered_document(items):
    """Return a document with a paragraph for each (list id, level). List 91 restarts list 90, and 92 continues it."""
    document = make_document(
        *(
            make_paragraph("x", properties=f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{list_id}"/></w:numPr>')
            for list_id, level in items
        )
    )
    levels = "".join(
        f'<w:lvl w:ilvl="{index}"><w:start w:val="1"/><w:numFmt w:val="{name}"/><w:lvlText w:val="{template}"/></w:lvl>'
        for index, (name, template) in enumerate([("upperRoman", "%1."), ("decimal", "%1.%2"), ("lowerLetter", "(%3)")])
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="5"/></w:lvlOverride>'
    numbering = document.part.numbering_part.element
    numbering.clear()
    append_xml(
        numbering,
        f'<w:abstractNum w:abstractNumId="90"><w:multiLevelType w:val="multilevel"/>{levels}</w:abstractNum>',
        *(
            f'<w:num w:numId="{list_id}"><w:abstractNumId w:val="90"/>{override}</w:num>'
            for list_id, override in ((90, ""), (91, restart), (92, ""))
        ),
    )
    return document


def test_tracked_changes_are_accepted_in_paragraphs_rows_and_headers(read_lines):
    deleted_mark = "<w:rPr><w:del/></w:rPr>"
    document = make_document(
        make_paragraph("Pay ", DELETED_RUN, f"<w:ins>{make_run('new')}</w:ins>", properties=deleted_mark),
        make_paragraph(" rate", f"<w:moveFrom>{make_run('moved')}</w:moveFrom>"),
        f"<w:tbl>{make_row('gone', properties='<w:del/>')}{make_row('a', 'b', properties='<w:ins/>')}</w:tbl>",
        make_paragraph(f"<w:moveTo>{make_run('moved')}</w:moveTo>"),
    )
    append_xml(document.sections[0].header._element, make_paragraph(DELETED_RUN, "Final"))
    assert read_lines(document) == ["Pay new rate", "| a | b", "moved", "[header] Final"]


def test_deleted_list_item_takes_no_number(read_lines):
    style = '<w:pStyle w:val="ListNumber"/>'
    document = make_document(
        make_paragraph("first", properties=style),
        make_paragraph(DELETED_RUN, properties=f"{style}<w:rPr><w:del/></w:rPr>"),
        make_paragraph("second", properties=style),
    )
    assert read_lines(document) == ["1. first", "2. second"]


def test_list_numbers_follow_levels_and_restarts(read_lines):
    items = [(90, 0), (90, 1), (90, 2), (90, 2), (90, 1), (90, 2), (92, 0), (91, 0), (91, 1), (91, 0), (0, 0)]
    numbers = ["I.", "I.1", "(a)", "(b)", "I.2", "(a)", "II.", "V.", "V.1", "VI.", ""]
    assert read_lines(make_numbered_document(items)) == [f"{number} x".strip() for number in numbers]


@pytest.mark.office
async def test_list_numbers_equal_libreoffice_rendering(read_lines, resources, tmp_path):
    generator = random.Random(1)
    lines = read_lines(make_numbered_document([(90, generator.randrange(3)) for _ in range(60)]))
    await (await get_converter_pool(resources)).convert_file(tmp_path / "a.docx", "writer", tmp_path / "a.pdf")
    assert "".join("".join(lines).split()) == "".join("".join(extract_page_texts(tmp_path / "a.pdf")[0]).split())


@pytest.mark.parametrize(
    ("value", "format_name", "expected"),
    [
        (1994, "upperRoman", "MCMXCIV"),
        (28, "lowerLetter", "bb"),
        (7, "decimalZero", "07"),
        (112, "ordinal", "112th"),
        (21, "cardinalText", "Twenty-one"),
        (3, "ordinalText", "Third"),
        (12, "chineseCounting", "十二"),
        (2, "chineseLegalSimplified", "贰"),
        (3, "japaneseCounting", "三"),
        (3, "koreanCounting", "삼"),
        (21, "decimalEnclosedCircle", "21"),
    ],
)
def test_format_counter(value, format_name, expected):
    assert format_counter(value, format_name) == expected


def test_fields_print_stored_or_calculated_results(read_lines):
    nested_instruction = "<w:r><w:instrText>IF </w:instrText></w:r>" + make_field("MERGEFIELD kind", "secret")
    bookmarked = f'<w:bookmarkStart w:id="1" w:name="b"/>{make_run("Figure ")}{make_field("SEQ Figure")}'
    dropdown = '<w:ddList><w:result w:val="1"/><w:listEntry w:val="No"/><w:listEntry w:val="Yes"/></w:ddList>'
    document = make_document(
        make_paragraph("Dear ", make_field(nested_instruction, "member"), ", see ", make_field("REF b")),
        make_paragraph("Figure ", '<w:fldSimple w:instr="SEQ Figure \\* ARABIC"/>'),
        make_paragraph(bookmarked, '<w:bookmarkEnd w:id="1"/>', ": Sales"),
        make_paragraph(make_field("FORMDROPDOWN", form_data=f"<w:ffData>{dropdown}</w:ffData>")),
        make_paragraph("Page ", make_field("PAGE"), " of ", make_field("NUMPAGES")),
    )
    expected = ["Dear member, see Figure 2", "Figure 1", "Figure 2: Sales", "Yes", "Page 1 of [calculated field]"]
    assert read_lines(document) == expected


def test_content_controls_display_their_content_or_bound_value(read_lines):
    binding = (
        """<w:dataBinding w:prefixMappings="xmlns:a='http://purl.org/dc/elements/1.1/' """
        """xmlns:b='http://schemas.openxmlformats.org/package/2006/metadata/core-properties'" """
        'w:xpath="/b:coreProperties[1]/a:title[1]" w:storeItemID="{6C3C8BC8-F283-45AE-878A-BAB7291924A1}"/><w:text/>'
    )
    document = make_document(
        f"<w:sdt><w:sdtPr>{binding}</w:sdtPr><w:sdtContent>{make_paragraph('[Title]')}</w:sdtContent></w:sdt>",
        f"<w:tbl><w:sdt><w:sdtContent>{make_row('a', 'b')}</w:sdtContent></w:sdt></w:tbl>",
    )
    document.core_properties.title = "Annual report"
    assert read_lines(document) == ["Annual report", "| a | b"]


def test_hidden_text_and_undisplayed_headers_and_notes_are_omitted(read_lines):
    watermark = '<w:r><w:pict><v:shape><v:textpath string="DRAFT"/></v:shape></w:pict></w:r>'
    document = make_document(
        make_paragraph("Shown", make_run("a", "<w:vanish/>"), make_run("b", '<w:rStyle w:val="Secret"/>')),
        make_paragraph(
            '<w:r><w:footnoteReference w:id="2"/></w:r><w:del><w:r><w:footnoteReference w:id="3"/></w:r></w:del>'
        ),
    )
    document.styles.add_style("Secret", WD_STYLE_TYPE.CHARACTER).font.hidden = True
    document.sections[0].first_page_header.paragraphs[0].text = "unused"
    append_xml(document.sections[0].header._element, make_paragraph(watermark))
    notes = "".join(f'<w:footnote w:id="{number}">{make_paragraph(f"note {number}")}</w:footnote>' for number in (2, 3))
    content = f"<w:footnotes {NAMESPACES}>{notes}</w:footnotes>".encode()
    add_part(document, "footnotes.xml", CONTENT_TYPE.WML_FOOTNOTES, content, RELATIONSHIP_TYPE.FOOTNOTES)
    assert read_lines(document) == ["Shown", "[header] DRAFT", "[footnote] note 2"]


def test_merged_parts_are_read_in_position(read_lines):
    merged, document = make_word_document(), make_word_document("Start")
    merged.add_paragraph("roof fund", style="List Number")
    merged.save(package := io.BytesIO())
    append_merged_part(document, "a.docx", CONTENT_TYPE.WML_DOCUMENT_MAIN, package.getvalue())
    append_merged_part(document, "b.html", "text/html", "<p>Café <b>menu</b></p>".encode())
    append_merged_part(document, "c.rtf", "application/rtf", rb"{\rtf1\ansi Rich \b text\b0\par}")
    append_merged_part(document, "d.mht", "message/rfc822", b"Content-Type: text/html\n\n<p>Archived</p>")
    document.add_paragraph("End")
    assert read_lines(document) == ["Start", "1. roof fund", "Café menu", "Rich text", "Archived", "End"]


@pytest.mark.office
async def test_judge_receives_printed_text_without_deleted_words(read_document, tmp_path):
    document = make_document(make_paragraph(DELETED_RUN, "Close the gate", properties='<w:pStyle w:val="ListNumber"/>'))
    parsed = await read_document(save_document(document, tmp_path / "a.docx"))
    assert parsed.chunks[0].text == "1. Close the gate"
    assert "1 tracked change" in parsed.summary
