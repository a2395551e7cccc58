"""The dependency checks of `refuto doctor`.

Where possible, a check calls the lookup function of the code that needs the dependency, and reuses its error message.
"""

import asyncio
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from refuto.errors import BrowserError, JudgingError, MissingToolError, SandboxError
from refuto.evidence.apps.withheld_services import SERVICES_BY_PORT
from refuto.evidence.browser.runtime.chromium_launcher import launch_chromium
from refuto.evidence.documents.libreoffice_converter import find_libreoffice_library
from refuto.evidence.documents.speech_transcription import require_transcriber
from refuto.evidence.sandbox import Sandbox, find_toolchain, run_in_sandbox
from refuto.models.endpoint import API_KEY_VARIABLES
from refuto.models.model_check import check_model
from refuto.schema.model_spec import ModelSpec

CheckStatus = Literal["ok", "missing", "failed"]


@dataclass(frozen=True)
class DependencyCheck:
    """A check for one external dependency."""

    purpose: str
    check: Callable[[], object]
    """Raises `JudgingError` if the dependency is missing or does not work. Can return a string to display."""

    def run_check(self) -> tuple[CheckStatus, str]:
        """Return the status, with the remedy or any detail."""
        try:
            result = self.check()
        except JudgingError as error:
            return "missing" if isinstance(error, MissingToolError) else "failed", str(error)
        return "ok", result if isinstance(result, str) else ""


def create_model_check(spec: ModelSpec) -> DependencyCheck:
    return DependencyCheck(f"judging with {spec}", lambda: asyncio.run(check_model(spec)))


async def _check_chromium() -> None:
    from playwright.async_api import Error, async_playwright

    with tempfile.TemporaryDirectory(prefix="refuto-browser-", ignore_cleanup_errors=True) as directory:
        async with async_playwright() as driver, await launch_chromium(driver, Path(directory)) as browser:
            try:
                await (await browser.new_page()).screenshot()
            except Error as error:
                raise BrowserError(f"Chromium started, but did not render a page: {error.message[-1500:]}") from error


async def _check_sandbox() -> None:
    result = await run_in_sandbox(Sandbox(observed_ports=SERVICES_BY_PORT), ["true"], merge_stderr=True)
    if not result.ok:
        raise SandboxError(f"A command in the sandbox exited with status {result.status}: {result.stdout.strip()}")


def _check_fonts() -> None:
    fc_list_path = shutil.which("fc-list")
    font_patterns = (":lang=zh", ":color")
    if not fc_list_path or not all(
        subprocess.run([fc_list_path, pattern], capture_output=True, check=False).stdout for pattern in font_patterns
    ):
        raise MissingToolError("Install the fonts: `apt install fontconfig fonts-noto-cjk fonts-noto-color-emoji`.")


def _check_model_key() -> None:
    variables = [name for names in API_KEY_VARIABLES.values() for name in names]
    if not any(map(os.environ.get, variables)):
        raise MissingToolError(f"Set one of {', '.join(variables)}, or use --model compatible:NAME --base-url URL.")


def _check_libreoffice() -> None:
    find_libreoffice_library("writer")
    find_libreoffice_library("calc")
    find_libreoffice_library("impress")


DEPENDENCY_CHECKS = {
    "chromium": DependencyCheck("web apps", lambda: asyncio.run(_check_chromium())),
    "sandbox": DependencyCheck("builds, app servers, documents and rollouts", lambda: asyncio.run(_check_sandbox())),
    "node": DependencyCheck("npm projects", lambda: (find_toolchain("node"), find_toolchain("npm"))),
    "compiler": DependencyCheck("packages with native code", lambda: (find_toolchain("make"), find_toolchain("g++"))),
    "git": DependencyCheck("patches and git refs", lambda: find_toolchain("git")),
    "fonts": DependencyCheck("pages with emoji or Chinese, Japanese or Korean text", _check_fonts),
    "libreoffice": DependencyCheck("documents, workbooks and decks", _check_libreoffice),
    "speech": DependencyCheck("audio, when the model has no audio input", require_transcriber),
    "ripgrep": DependencyCheck("rollouts of OpenCode", lambda: find_toolchain("rg")),
    "model": DependencyCheck("criteria without steps", _check_model_key),
}
