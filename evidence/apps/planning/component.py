"""A part of an app that the detection rules found, such as its front end or its API server."""

from dataclasses import dataclass, field

from refuto.evidence.apps.launch_plan import PlanCommand


@dataclass(frozen=True)
class Server:
    """A process that listens on a port."""

    start: PlanCommand
    setup_commands: list[PlanCommand] = field(default_factory=list)
    source_text: str = ""
    """The server's code, which shows whether it serves the app's pages."""
    has_own_pages: bool = False
    """Whether its framework renders the pages, as Next.js and Streamlit do."""
    is_inferred: bool = False
    """Whether `start` is a guess, and not a command that the submission declares."""
    port_count: int = 1
    """The number of ports on which it is expected to listen."""
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class FrontEnd:
    """A project that a bundler builds into static files."""

    directory: str
    build: PlanCommand | None
    development_server: PlanCommand | None
    config_text: str = ""
    """The bundler's configuration."""
