"""Converts office files with sandboxed LibreOffice processes, with macros and external links disabled.

The processes are reused, because startup takes longer than most conversions.
"""

import asyncio
import json
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from refuto.errors import MissingToolError, SandboxError
from refuto.evidence.documents.image_reader import SheetScreenshot
from refuto.evidence.sandbox import BindMount, Sandbox, SandboxLimits, Toolchain, find_toolchain, start_in_sandbox
from refuto.settings import SettingsGroup
from refuto.utilities.resource_registry import ResourceRegistry

OfficeProgram = Literal["writer", "calc", "impress"]

_LIBRARIES: dict[OfficeProgram, str] = {"writer": "libswlo.so", "calc": "libsclo.so", "impress": "libsdlo.so"}
_INSTALL_HINT = (
    "Install it, for example with `apt-get install libreoffice-writer libreoffice-calc libreoffice-impress`."
)
_PORT = 2002
_MAX_FILES_PER_PROCESS = 200
"""LibreOffice leaks memory, so a process is restarted after this number of files."""


class OfficeSettings(SettingsGroup):
    """Limits on document conversion."""

    converters: int = 2
    """The maximum number of concurrent LibreOffice processes. Each uses about 250 MB."""
    convert_seconds: float = 600
    """The wall-clock timeout for one file."""


@dataclass(frozen=True)
class ConversionResult:
    """The output of a successful conversion."""

    path: Path | None
    """The converted file, or None if no `target` was passed."""
    screenshots: tuple[SheetScreenshot, ...] = ()


class OfficeConverterPool:
    """A pool of LibreOffice processes, each started on first use."""

    def __init__(self) -> None:
        self._settings = OfficeSettings()
        self._converters = [_OfficeConverter() for _ in range(max(1, self._settings.converters))]
        self._idle: asyncio.LifoQueue[_OfficeConverter] = asyncio.LifoQueue()
        for converter in self._converters:
            self._idle.put_nowait(converter)

    async def convert_file(
        self, source: Path, program: OfficeProgram, target: Path | None, capture_screenshots: bool = False
    ) -> ConversionResult | None:
        """Convert `source` to the format of `target`'s suffix.

        Returns:
            None if LibreOffice cannot open `source`, or crashes in both of two attempts.

        Raises:
            OSError: The output cannot be written, as on a full disk.
        """
        find_libreoffice_library(program)
        converter = await self._idle.get()
        try:
            for _ in range(2):
                with suppress(ConnectionError):
                    async with asyncio.timeout(self._settings.convert_seconds):
                        return await converter.convert_file(source, target, capture_screenshots)
            return None
        except TimeoutError:
            timeout_s = self._settings.convert_seconds
            raise SandboxError(
                f"LibreOffice exceeded the timeout of {timeout_s:g} s for one file. Increase REFUTO_CONVERT_SECONDS."
            ) from None
        finally:
            self._idle.put_nowait(converter)

    async def aclose(self) -> None:
        await asyncio.gather(*(converter.stop_process() for converter in self._converters))


async def get_converter_pool(resources: ResourceRegistry) -> OfficeConverterPool:
    """Return the pool shared through `resources`, creating it on first use."""
    return await resources.get_or_open(OfficeConverterPool, lambda: aclosing(OfficeConverterPool()))


class _OfficeConverter:
    """One LibreOffice process. The only host data in its sandbox is a work directory with the current file."""

    def __init__(self) -> None:
        self._exit_stack = AsyncExitStack()
        self._remaining_files = 0

    async def convert_file(
        self, source: Path, target: Path | None, capture_screenshots: bool
    ) -> ConversionResult | None:
        try:
            if not self._remaining_files:
                await self.stop_process()
                worker = await self._exit_stack.enter_async_context(_start_worker())
                self._work_directory, self._reader, self._writer = worker
                self._remaining_files = _MAX_FILES_PER_PROCESS
            self._remaining_files -= 1
            return await self._request_conversion(source, target, capture_screenshots)
        except BaseException:
            await self.stop_process()
            raise

    async def stop_process(self) -> None:
        self._remaining_files = 0
        await self._exit_stack.aclose()

    async def _request_conversion(
        self, source: Path, target: Path | None, capture_screenshots: bool
    ) -> ConversionResult | None:
        filename = f"document{source.suffix.lower()}"
        await asyncio.to_thread(self._copy_input, source, filename)
        request = {
            "source": f"/work/{filename}",
            "target": target and target.suffix[1:],
            "painted": capture_screenshots,
        }
        self._writer.write(json.dumps(request).encode() + b"\n")
        if not (line := await self._reader.readline()):
            raise ConnectionResetError
        reply = json.loads(line)
        if error_number := reply.get("errno"):
            raise OSError(error_number, os.strerror(error_number), str(self._work_directory))
        return await asyncio.to_thread(self._collect_outputs, target, reply["screens"]) if reply["opened"] else None

    def _copy_input(self, source: Path, filename: str) -> None:
        for stale_file in self._work_directory.iterdir():
            stale_file.unlink()
        with (self._work_directory / filename).open("xb") as target_file, source.open("rb") as source_file:
            shutil.copyfileobj(source_file, target_file)

    def _collect_outputs(self, target: Path | None, screenshot_specs: list[list[int]]) -> ConversionResult:
        def read_output(filename: str) -> bytes:
            descriptor = os.open(self._work_directory / filename, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with os.fdopen(descriptor, "rb") as file:
                return file.read()

        if target:
            target.write_bytes(read_output("converted"))
        screenshots = (
            SheetScreenshot(sheet, (width, height), read_output(f"screen-{index}"))
            for index, (sheet, width, height) in enumerate(screenshot_specs)
        )
        return ConversionResult(target, tuple(screenshots))


@asynccontextmanager
async def _start_worker() -> AsyncIterator[tuple[Path, asyncio.StreamReader, asyncio.StreamWriter]]:
    library, python = find_libreoffice_library(), find_toolchain("python")
    connected: asyncio.Future[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Future()
    async with AsyncExitStack() as stack:
        temp_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="refuto-office-")))
        (temp_directory / "work").mkdir()
        server = await asyncio.start_unix_server(
            lambda *streams: connected.set_result(streams), temp_directory / "socket"
        )
        stack.callback(server.close)
        config_directories = [path for path in map(Path, ("/etc/libreoffice", "/var/lib/libreoffice")) if path.exists()]
        sandbox = Sandbox(
            binds=[
                BindMount(temp_directory / "work", "/work", writable=True),
                BindMount(Path(__file__).with_name("libreoffice_worker.py"), "/libreoffice_worker.py"),
            ],
            tools=[python, Toolchain(library, (library.parent.parent, *config_directories))],
            bridges={_PORT: temp_directory / "socket"},
            limits=SandboxLimits(timeout_seconds=None),
        )
        command = [str(python.program), "-I", "/libreoffice_worker.py", str(library), str(_PORT)]
        process = await stack.enter_async_context(start_in_sandbox(sandbox, command, merge_stderr=True))
        exit_task = asyncio.ensure_future(process.wait())
        stack.callback(exit_task.cancel)
        await asyncio.wait([connected, exit_task], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        if not connected.done():
            raise SandboxError(f"LibreOffice failed to start in the sandbox. Output: {process.stdout[-500:]}")
        reader, writer = connected.result()
        stack.callback(writer.close)
        yield temp_directory / "work", reader, writer


def find_libreoffice_library(program: OfficeProgram | None = None) -> Path:
    """Return the path of LibreOffice's main library. Raise `MissingToolError` if it or `program` is not installed."""
    launcher = shutil.which("soffice") or shutil.which("libreoffice")
    program_directory = Path(launcher).resolve().parent if launcher else None
    libraries = [
        program_directory / name
        for name in ("libmergedlo.so", "libsofficeapp.so")
        if program_directory and (program_directory / name).exists()
    ]
    if not libraries or (program and not libraries[0].with_name(_LIBRARIES[program]).exists()):
        raise MissingToolError(
            f"LibreOffice {program or ''} is needed to open this file, and was not found. {_INSTALL_HINT}"
        )
    return libraries[0]
