"""The operator's settings for the browser."""

import os
from pathlib import Path

from pydantic import Field

from refuto.settings import SettingsGroup

_DEFAULT_CDN_HOSTS = """cdn.jsdelivr.net cdnjs.cloudflare.com unpkg.com esm.sh cdn.tailwindcss.com code.jquery.com
    ajax.googleapis.com fonts.googleapis.com fonts.gstatic.com d3js.org cdn.plot.ly"""


class BrowserSettings(SettingsGroup):
    """Which Chromium plays witnesses, and what judged pages may reach."""

    chromium: Path | None = None
    """The program. By default, the first found on PATH, or else Playwright's own."""
    browser_tabs: int = Field(default_factory=lambda: max(4, min(16, 2 * (os.cpu_count() or 1))), ge=1)
    """Witness runs at once."""
    expect_ms: int = Field(default=3000, ge=1, le=60_000)
    """How long an expectation waits for the app. An action waits twice as long for its target."""
    cdns: str = _DEFAULT_CDN_HOSTS
    """The hosts, or origins, that a page may GET from, with spaces or commas between them."""

    @property
    def cdn_origins(self) -> frozenset[str]:
        hosts = self.cdns.lower().replace(",", " ").split()
        return frozenset(host.rstrip("/") if "://" in host else f"https://{host}" for host in hosts)
