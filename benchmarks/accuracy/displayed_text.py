"""Compares the text that Refuto extracts with the text of LibreOffice's own rendering.

Usage: python benchmarks/accuracy/displayed_text.py DIRECTORY CACHE_DIRECTORY

Each Word document, deck, workbook and PDF below DIRECTORY is printed to PDF by LibreOffice. A word is *lost* if it is
in the rendering and not in the text that checks search. A word is *added* if the file has it only as deleted or hidden
text, and checks find it. Numbers that only the rendering has are listed separately, because they are mostly page
numbers and the scales of chart axes. CACHE_DIRECTORY keeps the renderings for later runs.
"""

import asyncio
import hashlib
import re
import sys
import zipfile
from collections import Counter
from contextlib import aclosing
from pathlib import Path

import pypdfium2
from lxml import etree

from refuto.evidence.documents.file_formats import FAMILY_BY_SUFFIX, get_suffix
from refuto.evidence.documents.libreoffice_converter import get_converter_pool
from refuto.evidence.documents.pdf_reader import extract_page_texts
from refuto.rubrics.checks.checklist_parser import Check
from refuto.rubrics.checks.checklist_runner import run_checks
from refuto.rubrics.checks.path_resolution import DirectoryLayout
from refuto.utilities.resource_registry import ResourceRegistry
from refuto.utilities.text_normalization import normalize_typography

PROGRAM_BY_FAMILY = {"docx": "writer", "pptx": "impress", "xlsx": "calc", "pdf": "impress"}
WORD = re.compile(r"[^\W\d_]{2,}")
NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:[.,]\d+)*")
UNPRINTED_TEXT = "//*[local-name()='delText'] | //*[local-name()='r'][*/*[local-name()='vanish'][not(@*)]]"


def find_tokens(pattern, text):
    return set(pattern.findall(normalize_typography(text).casefold()))


def find_unprinted_words(path):
    """Return the words that a Word document has only in deleted or hidden runs, read independently of Refuto."""
    if get_suffix(path) != "docx":
        return set()
    unprinted_words, printed_words = set(), set()
    with zipfile.ZipFile(path) as package:
        for name in filter(re.compile(r"word/\w+\.xml").fullmatch, package.namelist()):
            root = etree.fromstring(package.read(name))
            for element in root.xpath(UNPRINTED_TEXT):
                unprinted_words |= find_tokens(WORD, "".join(element.itertext()))
                element.clear()
            printed_words |= find_tokens(WORD, "".join(root.itertext()))
    return {word for word in unprinted_words if not any(word in printed for printed in printed_words)}


def read_rendering(pdf_path, is_workbook):
    """Return the text of a rendering. A page's text joins the words of adjacent cells, so cells are read one by one."""
    if not is_workbook:
        return "\n".join(extract_page_texts(pdf_path)[0])
    with pypdfium2.PdfDocument(pdf_path) as document:
        return "\n".join(
            item.extract()
            for page in document
            for item in page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_TEXT], textpage=page.get_textpage())
        )


async def find_present_keywords(path, keywords, resources):
    keywords = sorted(keywords)
    checks = [Check(id="it", type="contain", args={"file": path.name, "keywords": [word]}) for word in keywords]
    results = await run_checks(checks, DirectoryLayout.from_root(path.parent), resources)
    return {keyword for keyword, result in zip(keywords, results, strict=True) if result.passed}


async def compare_file(path, cache_directory, resources):
    """Return the lost words, added words and lost numbers of `path`, or None if LibreOffice cannot render it."""
    pdf_path = cache_directory / f"{hashlib.sha256(path.read_bytes()).hexdigest()}.pdf"
    if not pdf_path.exists():
        pool = await get_converter_pool(resources)
        if not await pool.convert_file(path, PROGRAM_BY_FAMILY[FAMILY_BY_SUFFIX[get_suffix(path)]], pdf_path):
            return None
    rendering = read_rendering(pdf_path, is_workbook=get_suffix(path) == "xlsx")
    unprinted_words = find_unprinted_words(path)  # LibreOffice prints tracked deletions, struck through.
    words, numbers = find_tokens(WORD, rendering) - unprinted_words, find_tokens(NUMBER, rendering)
    present = await find_present_keywords(path, words | numbers | unprinted_words, resources)
    return words - present, unprinted_words & present, numbers - present


async def compare_directory(directory, cache_directory):
    cache_directory.mkdir(parents=True, exist_ok=True)
    paths = sorted(path for path in directory.rglob("*") if FAMILY_BY_SUFFIX.get(get_suffix(path)) in PROGRAM_BY_FAMILY)
    file_counts, correct_counts, exact_counts = Counter(), Counter(), Counter()
    async with aclosing(ResourceRegistry()) as resources:
        for path in paths:
            name, differences = path.relative_to(directory), await compare_file(path, cache_directory, resources)
            if differences is None:
                print(f"{name}: LibreOffice cannot render it")
                continue
            for label, tokens in zip(("lost words", "added words", "lost numbers"), differences, strict=True):
                if tokens:
                    print(f"{name}: {len(tokens)} {label}: {' '.join(sorted(tokens)[:12])}")
            for key in (get_suffix(path), "all"):
                file_counts[key] += 1
                correct_counts[key] += not any(differences[:2])
                exact_counts[key] += not any(differences)
    for key, file_count in sorted(file_counts.items()):
        print(
            f"{key:5} {correct_counts[key]} of {file_count} files ({correct_counts[key] / file_count:.1%}) lose and add"
            f" no word; {exact_counts[key]} also lose no number"
        )


if __name__ == "__main__":
    asyncio.run(compare_directory(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
