"""Contracts for the private APIs of dependencies, each of which has an upper bound in pyproject.toml.

To raise a bound, install the new version and run this file. Playwright's contract is in test_locator_matcher.py.
"""

import asyncio
import socket
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from datetime import datetime, timedelta
from importlib.metadata import version
from pathlib import Path

import aiohttp
import docx
import openpyxl
import pptx
import pytest
from openpyxl.formatting.rule import CellIsRule
from openpyxl.styles import Color, Font
from openpyxl.worksheet.datavalidation import DataValidation

from refuto.evidence.apps.installers import pip_installer
from refuto.evidence.documents.workbook_parser import parse_workbook


@contextmanager
def check_contract(distribution, module_path):
    try:
        yield
    except Exception as error:
        pytest.fail(
            f"{distribution} {version(distribution)} changed a private API that {module_path} uses: {error!r}. "
            "Adapt that module, or exclude this version in pyproject.toml."
        )


@pytest.mark.parametrize("distribution", ["aiohttp", "openpyxl", "pip", "playwright", "python-docx", "python-pptx"])
def test_dependency_has_upper_bound(distribution):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (requirement,) = (line for line in project["dependencies"] if line.startswith(f"{distribution}>"))
    assert ",<" in requirement


def test_openpyxl_exposes_worksheet_parser_and_style_tables(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active = worksheet = workbook.create_sheet("Data")
    worksheet.append(["text", datetime(2024, 2, 29), timedelta(hours=30), "=1+1"])
    worksheet["A1"].font = Font(color=Color(indexed=2))
    worksheet.merge_cells("A2:B2")
    worksheet.freeze_panes, worksheet.auto_filter.ref = "A2", "A1:D1"
    worksheet.row_dimensions[1].hidden = worksheet.column_dimensions["B"].hidden = True
    worksheet.conditional_formatting.add("D1", CellIsRule(operator="equal", formula=["2"]))
    worksheet.add_data_validation(DataValidation(type="whole", sqref="D1"))
    workbook.save(tmp_path / "book.xlsx")

    with check_contract("openpyxl", "evidence/documents/workbook_parser.py"):
        parsed_workbook = parse_workbook(tmp_path / "book.xlsx")
        sheet, layout = parsed_workbook.active_sheet, parsed_workbook.active_sheet.layout
        assert sheet is parsed_workbook.sheets[1]
        assert sheet.rows[1] == {1: "text", 2: datetime(2024, 2, 29), 3: timedelta(hours=30)}
        assert sheet.formulas == {(1, 4): "=1+1"}
        assert parsed_workbook.get_colors(sheet.styles[1, 1]) == ("FF0000", None)
        assert layout.row_dimensions["1"]["hidden"] == layout.column_dimensions["B"]["hidden"] == "1"
        assert layout.merged_cells.mergeCell[0].ref == "A2:B2"
        assert layout.views.sheetView[0].pane.topLeftCell == "A2"
        assert layout.auto_filter.ref == "A1:D1"
        assert layout.formatting[0].sqref == layout.data_validations.dataValidation[0].sqref == "D1"
        assert not layout.tables.tablePart


@pytest.mark.slow
def test_pip_reports_effective_install_options(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "file:///index")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "file:///extra")
    monkeypatch.setenv("PIP_FIND_LINKS", "/wheels")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with check_contract("pip", "evidence/apps/installers/pip_installer.py"):
        config = pip_installer._read_pip_config()
        assert {"cert", "proxy"} <= config.keys()
        assert config["index_url"] == "file:///index"
        assert config["extra_index_urls"] == ["file:///extra"]
        assert config["find_links"] == ["/wheels"]
        assert config["no_index"]


@pytest.mark.slow
def test_pip_runner_script_works_without_site_packages():
    with check_contract("pip", "evidence/apps/installers/pip_installer.py"):
        command = [sys.executable, "-I", "-S", pip_installer.find_pip_directory() / "__pip-runner__.py", "--version"]
        assert subprocess.check_output(command, text=True).startswith(f"pip {version('pip')} ")


def test_python_docx_exposes_paragraph_and_run_elements():
    paragraph = docx.Document().add_paragraph("text")
    with check_contract("python-docx", "rubrics/checks/rules/typography_rules.py"):
        assert paragraph._p.tag.endswith("}p")
        assert list(paragraph._p.iter("{*}r")) == [paragraph.runs[0]._r]


def test_python_pptx_exposes_run_element():
    presentation = pptx.Presentation()
    title = presentation.slides.add_slide(presentation.slide_layouts[0]).shapes.title
    title.text = "text"
    with check_contract("python-pptx", "rubrics/checks/rules/typography_rules.py"):
        assert title.text_frame.paragraphs[0].runs[0]._r.find("{*}t").text == "text"


async def test_aiohttp_connector_uses_supplied_socket():
    client_socket, server_socket = socket.socketpair()

    class SocketSupplier:
        async def connect(self, port):
            return client_socket

    async def send_response():
        loop = asyncio.get_running_loop()
        await loop.sock_recv(server_socket, 4096)
        await loop.sock_sendall(server_socket, b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")

    with client_socket, server_socket, check_contract("aiohttp", "evidence/apps/server_instance.py"):
        from refuto.evidence.apps.server_instance import _SandboxConnector

        server_socket.setblocking(False)
        async with asyncio.timeout(30), aiohttp.ClientSession(connector=_SandboxConnector(SocketSupplier())) as session:
            response, _ = await asyncio.gather(session.get("http://app.invalid/"), send_response())
            assert await response.text() == "ok"
