"""The LibreOffice worker process. It runs as a script inside the sandbox, and may import only the standard library.

It loads LibreOffice once through LibreOfficeKit, and replies to each JSON request line with a JSON line.
"""

import ctypes
import json
import os
import shutil
import socket
import sys
import zlib
from ctypes import c_char_p, c_int, c_long, c_void_p
from pathlib import Path
from typing import Any

# Indices in the function tables of LibreOfficeKit.h. They are stable, because new functions are only appended.
LOAD = 4
DESTROY, SAVE_AS, GET_TYPE, GET_PARTS, SET_PART, PAINT, GET_SIZE, PREPARE_PAINTING = 1, 2, 3, 4, 7, 10, 12, 13

SPREADSHEET = 1
TWIPS_PER_PIXEL = 15
SCREENSHOT_SIZE = (1800, 1200)
MAX_SCREENSHOT_GRID = (2, 4)
"""The maximum number of screenshots per sheet, as (columns, rows)."""
MAX_CAPTURED_SHEETS = 50
STAGING_PATH = Path("/tmp/converted")
"""In the sandbox's own tmpfs. LibreOffice reports no cause for a failed save, so it does not write to the host."""
PDF_OPTIONS = json.dumps({"ExportHiddenSlides": {"type": "boolean", "value": "true"}}).encode()
SETTINGS = [
    ("Common/Security/Scripting", "DisableMacrosExecution", "true"),
    ("Common/Security/Scripting", "MacroSecurityLevel", "3"),
    ("Common/Security/Scripting", "BlockUntrustedRefererLinks", "true"),
    ("Calc/Content/Update", "Link", "1"),  # Never.
    ("Writer/Content/Update", "Link", "2"),  # Never, in Writer's numbering.
    ("Calc/Formula/Load", "OOXMLRecalcMode", "0"),  # Always.
]


def call_kit_function(instance: int, function_index: int, return_type: Any, *arguments: Any) -> Any:
    table = ctypes.cast(instance, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]
    function = ctypes.CFUNCTYPE(return_type, c_void_p, *map(type, arguments))(table[function_index])
    return function(instance, *arguments)


def capture_sheets(document: int, output_directory: Path) -> list[tuple[int, int, int]]:
    """Write each sheet's screenshots to `output_directory`, and return the (sheet index, width, height) of each."""
    call_kit_function(document, PREPARE_PAINTING, None, c_char_p())
    screenshots: list[tuple[int, int, int]] = []
    width, height = SCREENSHOT_SIZE
    for sheet in range(min(call_kit_function(document, GET_PARTS, c_int), MAX_CAPTURED_SHEETS)):
        call_kit_function(document, SET_PART, None, c_int(sheet))
        right, bottom = c_long(), c_long()
        call_kit_function(document, GET_SIZE, None, ctypes.pointer(right), ctypes.pointer(bottom))
        for top in range(0, bottom.value, height * TWIPS_PER_PIXEL)[: MAX_SCREENSHOT_GRID[1]]:
            for left in range(0, right.value, width * TWIPS_PER_PIXEL)[: MAX_SCREENSHOT_GRID[0]]:
                pixels = ctypes.create_string_buffer(width * height * 4)
                area = (width, height, left, top, width * TWIPS_PER_PIXEL, height * TWIPS_PER_PIXEL)
                call_kit_function(document, PAINT, None, ctypes.cast(pixels, c_void_p), *map(c_int, area))
                (output_directory / f"screen-{len(screenshots)}").write_bytes(zlib.compress(pixels.raw, 1))
                screenshots.append((sheet, width, height))
    return screenshots


def convert_document(office: int, source: Path, target_format: str | None, capture_screenshots: bool) -> dict[str, Any]:
    options = b"Batch=true,EnableMacrosExecution=false,Language=en-US"
    document = call_kit_function(office, LOAD, c_void_p, c_char_p(source.as_uri().encode()), c_char_p(options))
    if not document:
        return {"opened": False}
    try:
        if target_format:
            target_uri = STAGING_PATH.as_uri().encode()
            save_arguments = (target_uri, target_format.encode(), PDF_OPTIONS if target_format == "pdf" else None)
            if not call_kit_function(document, SAVE_AS, c_int, *map(c_char_p, save_arguments)):
                return {"opened": False}
            shutil.move(STAGING_PATH, source.with_name("converted"))
        is_spreadsheet = call_kit_function(document, GET_TYPE, c_int) == SPREADSHEET
        return {
            "opened": True,
            "screens": capture_sheets(document, source.parent) if capture_screenshots and is_spreadsheet else [],
        }
    except OSError as error:
        return {"errno": error.errno}
    finally:
        call_kit_function(document, DESTROY, None)


def write_settings(profile_directory: Path) -> None:
    items = "".join(
        f'<item oor:path="/org.openoffice.Office.{path}"><prop oor:name="{name}"><value>{value}</value></prop></item>'
        for path, name, value in SETTINGS
    )
    (profile_directory / "user").mkdir(parents=True)
    (profile_directory / "user/registrymodifications.xcu").write_text(
        f'<oor:items xmlns:oor="http://openoffice.org/2001/registry">{items}</oor:items>'
    )


def main(library: str, port: str) -> None:
    profile_directory = Path.home() / "profile"
    write_settings(profile_directory)
    init_office = ctypes.CDLL(library).libreofficekit_hook_2
    init_office.restype = c_void_p
    office = init_office(bytes(Path(library).parent), profile_directory.as_uri().encode())
    if office:
        connection = socket.create_connection(("127.0.0.1", int(port)))
        for line in connection.makefile():
            request = json.loads(line)
            reply = convert_document(office, Path(request["source"]), request["target"], request["painted"])
            connection.sendall(json.dumps(reply).encode() + b"\n")
    os._exit(0)  # LibreOffice can hang in its exit handlers.


if __name__ == "__main__":
    main(*sys.argv[1:])
