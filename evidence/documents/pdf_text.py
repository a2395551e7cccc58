"""Extracts the displayed text of a PDF page, with its form fields and stamps, and detects text that cannot be read."""

import re
from typing import Any

from refuto.utilities.sampling import sample_evenly

Box = tuple[float, float, float, float]
"""(left, bottom, right, top), in points."""

_POSSIBLE_COLUMN_GAP = re.compile(r"(?P<group_space>(?<=\d) (?=\d{3}(?!\d)))| (?=\(\W?\d)|(?<=\d\)) ")
_MAX_STAMP_CHARACTERS = 120
"""A scan can have this much real text: a page number, a file name or the scanner's stamp."""
_MIN_SCAN_COVERAGE = 0.5
"""The share of the page that the pictures of a scan cover."""
_MIN_IMAGE_COVERAGE = 0.05
"""On a page without text, a smaller picture is taken for a logo."""
_MIN_OUTLINE_SEGMENTS = 100
"""On a page without text, paths with this many segments may be letters that were converted to outlines."""
_SAMPLED_CHARACTER_COUNT = 20


def extract_page_text(page: Any, page_index: int, text_page: Any) -> str:
    """Return the text of `page`. This can flatten the page, so render it first."""
    fragments = list(_separate_columns(str(text_page.get_text_range()), text_page))
    for box, text in _read_annotations(page, page_index):
        if (index := _find_label_end(text_page, box)) is not None and index < len(fragments):
            fragments[index] += f" {text}"
        else:
            fragments.append(f"\n{text}")
    # PDFium marks a hyphen at the end of a line with U+FFFE, and drops the line break.
    return "".join(fragments).replace("\r\n", "\n").replace("\ufffe", "-\n")


def has_unreadable_text(page: Any, text_page: Any) -> bool:
    """Return whether `page` is a scan, has outlines instead of text, or has glyphs without character codes."""
    import pypdfium2.raw as pdfium

    indexes = sample_evenly(range(character_count := text_page.count_chars()), _SAMPLED_CHARACTER_COUNT)
    if 2 * sum(pdfium.FPDFText_HasUnicodeMapError(text_page, index) == 1 for index in indexes) > len(indexes):
        return True
    if character_count > _MAX_STAMP_CHARACTERS:
        return False
    image_area = segment_count = 0.0
    for item in page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE, pdfium.FPDF_PAGEOBJ_PATH, pdfium.FPDF_PAGEOBJ_TEXT]):
        if item.type == pdfium.FPDF_PAGEOBJ_PATH:
            segment_count += pdfium.FPDFPath_CountSegments(item)
        elif item.type == pdfium.FPDF_PAGEOBJ_IMAGE:
            image_area += _measure_image_area(item)
        elif pdfium.FPDFTextObj_GetTextRenderMode(item) == pdfium.FPDF_TEXTRENDERMODE_INVISIBLE:
            return False  # The text layer that OCR software adds to a scan.
    coverage = image_area / max(page.get_width() * page.get_height(), 1)
    if text_page.get_text_range().strip():
        return bool(coverage >= _MIN_SCAN_COVERAGE)
    return bool(coverage >= _MIN_IMAGE_COVERAGE or segment_count >= _MIN_OUTLINE_SEGMENTS)


def _measure_image_area(item: Any) -> float:
    """Return the area of an image, which is the unit square under its own and its containers' matrices."""
    area = 1.0
    while item is not None:
        matrix, item = item.get_matrix(), item.container
        area *= abs(matrix.a * matrix.d - matrix.b * matrix.c)
    return area


def _separate_columns(text: str, text_page: Any) -> str:
    """Replace a wide gap beside a number with a tab, where it decides the number's value.

    The table cells `3` and `250` are not `3 250`, and `(250)` is negative only if it is a cell.
    """
    import pypdfium2.raw as pdfium

    def get_separator(match: re.Match[str]) -> str:
        indexes = [pdfium.FPDFText_GetCharIndexFromTextIndex(text_page, match.start() + step) for step in (-1, 1)]
        if min(indexes) < 0:
            return " "
        before, after = (text_page.get_charbox(index, loose=True) for index in indexes)
        max_space_width = 1.05 * (before[2] - before[0]) if match["group_space"] else before[3] - before[1]
        return "\t" if after[0] - before[2] > max_space_width else " "

    return _POSSIBLE_COLUMN_GAP.sub(get_separator, text)


def _read_annotations(page: Any, page_index: int) -> list[tuple[Box, str]]:
    """Return the position and displayed text of each form field, stamp and free text annotation."""
    import pypdfium2.raw as pdfium

    if not (annotations := _list_annotations(page.pdf, page)):
        return []
    # Flattening draws the appearances into one object at the end of the page, where they can be read as text.
    object_count = pdfium.FPDFPage_CountObjects(page)
    pdfium.FPDFPage_Flatten(page, pdfium.FLAT_NORMALDISPLAY)
    flattened_page = page.pdf[page_index]
    for index in range(object_count):
        pdfium.FPDFPageObj_SetIsActive(pdfium.FPDFPage_GetObject(flattened_page, index), False)
    text_page = flattened_page.get_textpage()
    texts = [(box, checkbox or text_page.get_text_bounded(*box).strip()) for box, checkbox in annotations]
    flattened_page.close()
    return [(box, text) for box, text in texts if text]


def _list_annotations(document: Any, page: Any) -> list[tuple[Box, str]]:
    """Return the box of each displayed annotation that can contain text, with the symbol if it is a checkbox."""
    import pypdfium2.raw as pdfium

    subtypes = (
        pdfium.FPDF_ANNOT_WIDGET,
        pdfium.FPDF_ANNOT_FREETEXT,
        pdfium.FPDF_ANNOT_STAMP,
        pdfium.FPDF_ANNOT_WATERMARK,
    )
    checkbox_types = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
    annotations = []
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation, box, checkbox = pdfium.FPDFPage_GetAnnot(page, index), pdfium.FS_RECTF(), ""
        is_hidden = pdfium.FPDFAnnot_GetFlags(annotation) & pdfium.FPDF_ANNOT_FLAG_HIDDEN
        if pdfium.FPDFAnnot_GetSubtype(annotation) in subtypes and not is_hidden:
            pdfium.FPDFAnnot_GetRect(annotation, box)
            if document.formenv and pdfium.FPDFAnnot_GetFormFieldType(document.formenv, annotation) in checkbox_types:
                checkbox = "☒" if pdfium.FPDFAnnot_IsChecked(document.formenv, annotation) else "☐"
            (left, right), (bottom, top) = sorted((box.left, box.right)), sorted((box.bottom, box.top))
            annotations.append(((left, bottom, right, top), checkbox))
        pdfium.FPDFPage_CloseAnnot(annotation)
    return annotations


def _find_label_end(text_page: Any, box: Box) -> int | None:
    """Return the text index of the end of the last word to the left of `box` on its line, or None if there is none."""
    import pypdfium2.raw as pdfium

    left, bottom, _, top = box
    index = text_page.get_index(left, (bottom + top) / 2, 2 * left, 1)
    if index is None or text_page.get_charbox(index)[0] > left:
        return None
    while index + 1 < text_page.count_chars() and not chr(pdfium.FPDFText_GetUnicode(text_page, index + 1)).isspace():
        index += 1
    text_index = int(pdfium.FPDFText_GetTextIndexFromCharIndex(text_page, index))
    return text_index if text_index >= 0 else None
