"""Finds Chromium and launches it in a sandbox, with the features that reveal automation disabled."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from refuto.errors import BrowserError, MissingToolError
from refuto.evidence.browser.settings import BrowserSettings
from refuto.evidence.sandbox import BindMount, Sandbox, SandboxLimits, build_command_line
from refuto.evidence.sandbox.user_namespaces import describe_namespace_remedy

if TYPE_CHECKING:
    from playwright.async_api import Browser, Playwright

_EXECUTABLE_NAMES = (
    "chromium-headless-shell",
    "chrome-headless-shell",
    "chromium",
    "chromium-browser",
    "google-chrome",
)
_PLAYWRIGHT_PATH_SCRIPT = (
    "from playwright.sync_api import sync_playwright as s; print(s().start().chromium.executable_path)"
)
_DISABLED_FEATURES = (
    # Creating a frame host and compositor per navigation takes longer than loading a small app.
    "RenderDocument",
    "ProactivelySwapBrowsingInstance",
    "BackForwardCache",
    "PaintHolding",
    # Full Chromium queries an autofill server for each form, which would be logged as a request from the app.
    "AutofillServerCommunication",
    # Chromium uses only the last --disable-features flag, so the relevant Playwright defaults are repeated.
    "HttpsUpgrades",
    "HttpsFirstBalancedModeAutoEnable",
    "AvoidCorsURLLoaderRestartOnRedirect",
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "MediaRouter",
    "OptimizationHints",
    "NetworkTimeServiceQuerying",
    "WebRtcHideLocalIpsWithMdns",
)
_FLAGS = (
    "--disable-blink-features=AutomationControlled",
    f"--disable-features={','.join(_DISABLED_FEATURES)}",
    "--disable-gpu",
    "--disable-lcd-text",
    "--disable-smooth-scrolling",
    "--js-flags=--max-old-space-size=1024",
    # Pages access the network only through their `TabProxy`: DNS resolution and UDP are disabled.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
)


def find_chromium() -> Path:
    """Return the configured executable, else the first on PATH (headless shell preferred), else Playwright's.

    Raises:
        MissingToolError: The configured path is not executable, or Chromium is not installed.
    """
    if configured := BrowserSettings().chromium:
        if executable := shutil.which(configured):
            return Path(executable).absolute()
        raise MissingToolError(f"REFUTO_CHROMIUM is {configured}, which is not an executable. Correct or unset it.")
    if executable := next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None):
        return Path(executable)
    result = subprocess.run(
        [sys.executable, "-I", "-c", _PLAYWRIGHT_PATH_SCRIPT], capture_output=True, text=True, check=False
    )
    if (bundled_executable := Path(result.stdout.strip())).is_file():
        return bundled_executable
    raise MissingToolError(
        "Chromium is not installed. Run `apt install chromium-headless-shell` or `playwright install chromium`, "
        "or set REFUTO_CHROMIUM."
    )


async def launch_chromium(playwright: "Playwright", temp_directory: Path) -> "Browser":
    """Launch Chromium. Downloads go under `temp_directory`; as root, no other host directory is writable."""
    from playwright.async_api import Error

    downloads = temp_directory / "downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    executable, sandboxed = await asyncio.to_thread(_prepare_sandboxed_executable, temp_directory, downloads)
    try:
        return await playwright.chromium.launch(
            executable_path=executable,
            args=_FLAGS,
            ignore_default_args=["--enable-automation"],
            chromium_sandbox=sandboxed,
            downloads_path=downloads,
            env={name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ},
            handle_sigint=False,
            handle_sigterm=False,
        )
    except Error as error:
        if "sandboxing failed" in error.message or "No usable sandbox" in error.message:
            raise MissingToolError(f"Chromium's sandbox does not work here. {describe_namespace_remedy()}") from error
        raise BrowserError(f"Chromium did not start: {error.message[-1500:]}") from error


def _prepare_sandboxed_executable(temp_directory: Path, downloads: Path) -> tuple[Path, bool]:
    """Return the executable, and whether to enable Chromium's own sandbox.

    That sandbox does not run as root, so for root the executable is a wrapper that enters a user namespace.
    """
    executable = find_chromium()
    if not hasattr(os, "geteuid") or os.geteuid() != 0:
        return executable, True
    resolved_executable = executable.resolve()
    mounted_paths = [
        *Path("/etc").glob("chromium*"),
        *([] if resolved_executable.parent.name == "bin" else [resolved_executable.parent]),
        resolved_executable,
    ]
    binds = [
        *(BindMount(path, str(path)) for path in mounted_paths),
        BindMount(downloads, str(downloads), writable=True),
    ]
    sandbox = Sandbox(binds=binds, limits=SandboxLimits(processes=4096, disk_mb=1024), nested=True, host_network=True)
    try:
        command_line_arguments = build_command_line(sandbox, [str(resolved_executable)])
    except MissingToolError:
        return executable, False
    wrapper = temp_directory / "chromium"
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(command_line_arguments)} "$@"\n')
    wrapper.chmod(0o700)
    return wrapper, True
