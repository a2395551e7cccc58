"""The `refuto` command. Each command module defines a Typer `app` and imports heavy libraries inside its commands."""

import atexit
import gc
import io
import sys
from importlib import import_module

import typer

from refuto.errors import InputError, RefutoError

COMMANDS_BY_MODULE = {
    "judging_commands": ("judge", "rejudge"),
    "archive_commands": ("runs", "show", "report"),
    "pruning_commands": ("delete", "prune"),
    "replay_commands": ("replay",),
    "check_commands": ("check",),
    "rubric_commands": ("rubric",),
    "askstream_commands": ("askstream",),
    "rollout_commands": ("rollout",),
    "suite_commands": ("suite", "score", "import"),
    "comparison_commands": ("compare", "agreement"),
    "service_commands": ("serve", "worker", "task", "token", "labels"),
    "setup_commands": ("init", "schema", "doctor"),
}


def build_app(command: str | None = None) -> typer.Typer:
    """Build the Typer app. If `command` is a known command, import only its module."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def configure_root_command() -> None:
        """Judge what AI agents deliver, then try to refute the credit given."""

    for module in [name for name, commands in COMMANDS_BY_MODULE.items() if command in commands] or COMMANDS_BY_MODULE:
        app.add_typer(import_module(f"{__name__}.{module}").app)
    return app


def main() -> None:
    # With default settings, the garbage collector rescans the imported SDKs repeatedly and again at exit, which takes
    # a quarter of the CPU time.
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # The locale may be ASCII.
    try:
        build_app(next(iter(sys.argv[1:]), None))()
    except Exception as error:
        if (message := _format_expected_error(error)) is None:
            raise
        from refuto.service.reports.terminal_output import sanitize_text

        print(f"refuto: {sanitize_text(message)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


def _format_expected_error(error: Exception) -> str | None:
    """Return the message for an expected error, or None for a bug, whose traceback should be printed."""
    if isinstance(error, RefutoError | OSError):
        return str(error)
    if isinstance(error, UnicodeEncodeError) and error.object in sys.argv:
        return f"{error.object!r} is not UTF-8 text."
    import sqlite3

    from sqlalchemy.exc import OperationalError

    is_database_error = isinstance(error, OperationalError | sqlite3.DatabaseError)
    return f"The archive cannot be read or written: {getattr(error, 'orig', error)}" if is_database_error else None
