"""Builders of small Office, image and PDF files, using the libraries that agents use."""

import io
import shutil
import sqlite3
import zipfile
from contextlib import aclosing, closing

import docx
import openpyxl
import pptx
import pytest
from PIL import Image
from pptx.util import Inches

from refuto.utilities.resource_registry import ResourceRegistry


@pytest.fixture(scope="module")
async def resources():
    async with aclosing(ResourceRegistry()) as shared_resources:
        yield shared_resources


def hide_libreoffice(monkeypatch, directory):
    """Set PATH to a new subdirectory of `directory` that contains only bubblewrap."""
    (directory / "bin").mkdir()
    (directory / "bin/bwrap").symlink_to(shutil.which("bwrap"))
    monkeypatch.setenv("PATH", str(directory / "bin"))


def save_document(document, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    document.save(path)
    return path


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_database(path, script):
    """Create a SQLite database at `path` by running the SQL `script`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def make_word_document(*paragraphs):
    document = docx.Document()
    for text in paragraphs:
        document.add_paragraph(text)
    return document


def make_workbook(*rows, **extra_sheets):
    book = openpyxl.Workbook()
    sheets = [
        (book.active, rows),
        *((book.create_sheet(name), extra_rows) for name, extra_rows in extra_sheets.items()),
    ]
    for sheet, sheet_rows in sheets:
        for row in sheet_rows:
            sheet.append(row)
    return book


def make_presentation(*titles):
    presentation = pptx.Presentation()
    for title in titles:
        presentation.slides.add_slide(presentation.slide_layouts[5]).shapes.title.text = title
    return presentation


def add_text_box(slide, text, left=1, top=2):
    box = slide.shapes.add_textbox(Inches(left), Inches(top), Inches(4), Inches(1))
    box.text_frame.word_wrap = True
    box.text_frame.text = text
    return box


def make_image_bytes(image_format="PNG", size=(8, 8), colour="red", mode="RGB"):
    encoded = io.BytesIO()
    Image.new(mode, size, colour).save(encoded, image_format)
    return encoded.getvalue()


def replace_in_archive(path, member, old, new):
    """Replace the bytes `old` with `new` in `member` of the ZIP archive at `path`."""
    with zipfile.ZipFile(path) as package:
        members = {name: package.read(name) for name in package.namelist()}
    assert old in members[member]
    members[member] = members[member].replace(old, new)
    with zipfile.ZipFile(path, "w") as package:
        for name, content in members.items():
            package.writestr(name, content)
    return path


def make_pdf_bytes(*streams):
    """Return a PDF with one page per content stream. The font resource /F is Helvetica."""
    from pypdf import PdfWriter
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def make_dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    font = make_dictionary(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    writer, encoded = PdfWriter(), io.BytesIO()
    for stream in streams:
        page, content = writer.add_blank_page(595, 842), DecodedStreamObject()
        content.set_data(stream.encode())
        page[NameObject("/Resources")] = make_dictionary(Font=make_dictionary(F=font))
        page.replace_contents(content)
    writer.write(encoded)
    return encoded.getvalue()


def make_pdf_text_stream(text, x=72, y=700, size=12, before=""):
    return f"q {before} BT /F {size} Tf {x} {y} Td ({text}) Tj ET Q\n"
