"""Builds the copy of a workbook that is rendered if LibreOffice would draw errors for formulas that it lacks."""

import io
import zipfile
from pathlib import Path

from refuto.evidence.documents.ooxml_package import Element, parse_xml
from refuto.evidence.documents.workbook_parser import (
    UNCALCULATED_TEXT,
    CellAddress,
    ParsedSheet,
    ParsedWorkbook,
    convert_to_serial,
    format_address,
)


def build_rendering_copy(path: Path, workbook: ParsedWorkbook) -> bytes | None:
    """Return the file `path` with each cell of `engine_cells` replaced by its value, or None if there are none."""
    sheets = {sheet.part_name: sheet for sheet in workbook.sheets if sheet.engine_cells}
    if not sheets:
        return None
    output = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as target:
        for name in dict.fromkeys(source.namelist()):
            content = source.read(name)
            target.writestr(name, _replace_cells(content, workbook, sheets[name]) if name in sheets else content)
    return output.getvalue()


def _replace_cells(source: bytes, workbook: ParsedWorkbook, sheet: ParsedSheet) -> bytes:
    from lxml import etree
    from openpyxl.utils import coordinate_to_tuple

    root = parse_xml(source)
    sheet_data = root.find("{*}sheetData")
    namespace = sheet_data.tag.removesuffix("sheetData")
    rows: dict[int, Element] = {}
    cells: dict[CellAddress, Element] = {}
    row = 0
    for row_element in sheet_data.iterchildren(f"{namespace}row"):  # The attribute `r` is optional.
        row, column = int(float(row_element.get("r", row + 1))), 0
        rows[row] = row_element
        for cell in row_element.findall(f"{namespace}c"):
            column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
            cells[row, column] = cell
        row_element[:] = []
    for address in sheet.engine_cells:
        cell = cells[address] = etree.Element(f"{namespace}c", s=str(sheet.get_style_index(address)))
        value = UNCALCULATED_TEXT if address in sheet.uncalculated else sheet.get_value(*address)
        if isinstance(value, str):
            cell.set("t", "inlineStr")
            text = "".join(character for character in value if character.isprintable() or character == "\n")
            etree.SubElement(etree.SubElement(cell, f"{namespace}is"), f"{namespace}t").text = text
        elif value is not None:
            cell.set("t", "b" if isinstance(value, bool) else "n")
            number = convert_to_serial(value, workbook.style_tables.epoch)
            etree.SubElement(cell, f"{namespace}v").text = f"{number:.17g}"
    for (row, column), cell in sorted(cells.items()):
        cell.set("r", format_address(row, column))
        rows.setdefault(row, etree.Element(f"{namespace}row")).append(cell)
    for row, row_element in rows.items():
        row_element.set("r", str(row))
    sheet_data[:] = [rows[row] for row in sorted(rows)]
    return bytes(etree.tostring(root))
