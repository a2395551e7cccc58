"""`refuto replay`: playing a finding again, or writing it as a test."""

import asyncio
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refuto.errors import InputError
from refuto.service.cli import options as flags
from refuto.service.cli.archive_commands import RUN_ID_HELP, open_archive
from refuto.utilities.atomic_write import write_file_atomically

if TYPE_CHECKING:
    from refuto.judge.web.finding_replay import ReplayResult, ReplayTarget

app = typer.Typer()


@app.command("replay")
def replay_criterion(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help=RUN_ID_HELP)],
    criterion: Annotated[str, typer.Argument(help="The criterion's id.")],
    file: Annotated[Path | None, typer.Argument(help="Where --export writes. By default, test_CRITERION.py.")] = None,
    export: Annotated[bool, typer.Option("--export", help="Write a stand-alone Playwright test instead.")] = False,
    finding: Annotated[str | None, typer.Option(metavar="KIND", help="By default, the gravest.")] = None,
    on: Annotated[Path | None, typer.Option(metavar="SUBMISSION", help="Play it on this app instead.")] = None,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Play a criterion's finding again or, where it has none, its witness."""
    from refuto.judge.engine import Engine
    from refuto.judge.web import finding_replay as replays

    if file and not export:
        raise InputError("A file is named only with --export.")
    archive = open_archive(store)
    run = archive.resolve_run(run_id)
    selection = replays.select_replay_target(run, criterion, finding)

    async def run_with_engine() -> None:
        async with Engine(flags.load_settings(store), archive) as engine:
            if export:
                _write_test_file(
                    await replays.export_test_source(engine, run, criterion, selection), file, criterion, as_json
                )
            else:
                _print_replay_result(selection, await replays.replay_target(engine, run, selection, on), as_json)

    asyncio.run(run_with_engine())


def _write_test_file(source: str, file: Path | None, criterion_id: str, as_json: bool) -> None:
    """Only a file that the user named is overwritten."""
    from refuto.service.reports.terminal_output import print_json

    stem = "test_" + re.sub(r"\W+", "_", criterion_id)[:60]
    unused_paths = (
        path for number in range(1, 1000) if not (path := Path(f"{stem}{f'_{number}' * (number > 1)}.py")).exists()
    )
    path = file or next(unused_paths)
    write_file_atomically(path, source)
    print_json({"file": str(path)}) if as_json else print(path)


def _print_replay_result(selection: "ReplayTarget", result: "ReplayResult", as_json: bool) -> None:
    from refuto.service.reports.terminal_output import print_json, sanitize_text

    kind = selection.finding.kind if selection.finding else None
    if as_json:
        result_fields = {"holds": result.holds, "reproduced": result.is_reproduced, "trace": result.trace_lines}
        print_json({"finding": kind, "values": selection.replay_spec.rounds[-1], **result_fields})
        return
    if selection.finding:
        print(sanitize_text(f"{kind}: {selection.finding.summary}\n"))
    print(sanitize_text("\n".join(result.trace_lines)))
    print(
        "\nReproduced: it came out as in the run."
        if result.is_reproduced
        else "\nNot reproduced: it came out otherwise."
    )
