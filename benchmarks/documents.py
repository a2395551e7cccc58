"""Measures time and memory for large documents, and compares the persistent converter with `soffice --convert-to`.

With `--million-rows`, it measures only workbooks of a million rows, which takes several minutes.
"""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import openpyxl

sys.path.insert(0, str(Path(__file__).parent.parent))

from refuto.evidence.documents.document_index import ContentBudget, IndexedDocument
from refuto.evidence.documents.document_reader import DocumentReader
from refuto.evidence.documents.parsed_document import FileLimitError
from refuto.schema.evidence import EvidenceStore
from refuto.utilities.resource_registry import ResourceRegistry
from tests.support.document_builders import (
    add_text_box,
    make_pdf_bytes,
    make_pdf_text_stream,
    make_presentation,
    make_word_document,
    make_workbook,
    replace_in_archive,
    save_document,
    write_file,
)

SENTENCE = "Sales in the northern region rose by 12% in the quarter, to 2,500 units."


def write_large_workbook(path, row_count=100_000):
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("Orders")
    for number in range(1, row_count + 1):
        sheet.append([number, f"Customer {number % 977}", number % 53, number % 89 + 0.5, f"=C{number}*D{number}"])
    return save_document(workbook, path)


def write_million_row_workbook(path, column_count):
    """Write columns of numbers, texts and formulas in turn. The XML is written directly, because openpyxl is slow."""
    templates = ["><v>{0}</v>", ' t="inlineStr"><is><t>Customer {0}</t></is>', "><f>A{0}*2</f>"]
    cells = "".join(f'<c r="{chr(65 + index)}{{0}}"{templates[index % 3]}</c>' for index in range(column_count))
    rows = "".join(map(f'<row r="{{0}}">{cells}</row>'.format, range(1, 1_000_001)))
    save_document(make_workbook([1]), path)
    return replace_in_archive(
        path, "xl/worksheets/sheet1.xml", b'<row r="1"><c r="A1" t="n"><v>1</v></c></row>', rows.encode()
    )


def write_large_pdf(path, page_count=300):
    lines = (
        "".join(make_pdf_text_stream(f"{page}.{y} {SENTENCE}", y=y) for y in range(80, 780, 16))
        for page in range(page_count)
    )
    return write_file(path, make_pdf_bytes(*lines))


def write_large_presentation(path, slide_count=100):
    presentation = make_presentation(*(f"Slide {number}" for number in range(slide_count)))
    for slide in presentation.slides:
        add_text_box(slide, "\n".join([SENTENCE] * 4))
    return save_document(presentation, path)


def measure_process_tree_memory():
    """Return the megabytes used by this process and its descendants, counting shared pages once (PSS)."""
    pending, total = [os.getpid()], 0
    while pending:
        directory = Path(f"/proc/{pending.pop()}")
        with contextlib.suppress(OSError, IndexError):
            pending += [int(child) for file in directory.glob("task/*/children") for child in file.read_text().split()]
            total += int((directory / "smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return total / 1024


async def read_documents(paths):
    """Parse and index `paths` from a cold start, and return their evidence."""
    async with contextlib.aclosing(ResourceRegistry()) as resources:
        parsed_documents = await asyncio.gather(*map(DocumentReader(resources).read_document, paths))
    documents = [IndexedDocument.index_document(EvidenceStore(), "file", parsed, "text") for parsed in parsed_documents]
    for document in documents:
        document.build_preview(ContentBudget())
    return [evidence for document in documents for evidence in document.list_evidence()]


async def measure_reading(label, path):
    start_time, peak_mb = time.perf_counter(), 0
    task = asyncio.create_task(read_documents([path]))
    while not task.done():
        peak_mb = max(peak_mb, measure_process_tree_memory())
        await asyncio.wait([task], timeout=0.2)
    if isinstance(task.exception(), FileLimitError):
        summary = f"refused: {task.exception()}"
    else:
        image_count = sum(evidence.is_image for evidence in task.result())
        summary = f"{len(task.result()) - image_count} texts, {image_count} images"
    print(f"{label:24} {time.perf_counter() - start_time:6.1f} s {peak_mb:6.0f} MB peak   {summary}")


def compare_with_soffice(directory):
    paths = [
        save_document(make_word_document(*[f"{number} {SENTENCE}"] * 40), directory / f"{number}.docx")
        for number in range(12)
    ]
    paths += [write_large_presentation(directory / f"{number}.pptx", slide_count=4) for number in range(12, 20)]
    command = ["soffice", f"-env:UserInstallation={directory.as_uri()}/profile", "--headless", "--convert-to", "pdf"]
    times = []
    for path in [paths[0], *paths]:  # The first call creates the LibreOffice profile, and is not counted.
        start_time = time.perf_counter()
        subprocess.run([*command, path], cwd=directory, check=True, capture_output=True)
        times.append(time.perf_counter() - start_time)
    start_time = time.perf_counter()
    asyncio.run(read_documents(paths))
    refuto_seconds, soffice_seconds = time.perf_counter() - start_time, sum(times[1:])
    print(
        f"20 documents: {refuto_seconds:.1f} s to text and images, against {soffice_seconds:.1f} s to PDF alone:"
        f" {soffice_seconds / refuto_seconds:.1f}x"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        if "--million-rows" in sys.argv:
            for column_count in (10, 1, 3):
                path = write_million_row_workbook(directory / "big.xlsx", column_count)
                asyncio.run(measure_reading(f"1,000,000 x {column_count} cells", path))
            sys.exit()
        asyncio.run(measure_reading("100,000-row workbook", write_large_workbook(directory / "big.xlsx")))
        asyncio.run(measure_reading("300-page PDF", write_large_pdf(directory / "big.pdf")))
        asyncio.run(measure_reading("100-slide deck", write_large_presentation(directory / "big.pptx")))
        compare_with_soffice(directory)
