"""The operator's limits on installing, building and running apps."""

from refuto.evidence.sandbox import SandboxLimits
from refuto.settings import SettingsGroup


class AppSettings(SettingsGroup):
    """Each is read from the environment variable `REFUTO_<NAME>`."""

    build_seconds: float = 600
    """For one install, or one build."""
    start_seconds: float = 60
    """For a server app to listen on its port."""
    app_memory_mb: int = 4096
    """For one install, build or server."""
    app_disk_mb: int = 4096
    """What one install, build or server may write."""
    app_processes: int = 256
    """For one install, build or server."""
    app_cache_mb: int = 20_480
    """Past this, the installs, builds and downloads that were used longest ago are deleted."""

    def create_limits(self, timeout_seconds: float | None) -> SandboxLimits:
        return SandboxLimits(
            timeout_seconds, self.app_memory_mb, self.app_processes, self.app_disk_mb, output_bytes=64_000
        )
