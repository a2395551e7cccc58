"""The `refuto check` command, which runs a checklist without a model or an archive."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refuto.errors import InputError, JudgingError, TaskError

if TYPE_CHECKING:
    from refuto.rubrics.checks.checklist_parser import Check
    from refuto.rubrics.checks.checklist_runner import CheckResult

app = typer.Typer()


@app.command("check")
def check_files(
    checks: Annotated[Path, typer.Argument(metavar="CHECKS.yaml", help="A file with a list of `checks`.")],
    root: Annotated[Path, typer.Option(metavar="DIR", help="The base directory of the checks' paths.")] = Path(),
    as_published: Annotated[
        bool, typer.Option("--as-published", help="Reproduce DuMateBench's behaviour, including its bugs.")
    ] = False,
    _json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Run deterministic checks, and print DuMateBench's reward.json."""
    import asyncio

    from refuto.rubrics.benchmarks.dumate.result_writer import build_reward
    from refuto.rubrics.checks.checklist_parser import read_checks
    from refuto.rubrics.loaders.config_loader import read_yaml

    if not root.is_dir():
        raise InputError(f"--root {root} is not a directory.")
    checklist, errors_by_index = read_checks(read_yaml(checks), strict=not as_published)
    results = [
        _mark_malformed(result, errors_by_index[index]) if index in errors_by_index else result
        for index, result in enumerate(asyncio.run(_run_checklist(checklist, root.resolve(), as_published)))
    ]
    report = build_reward(_read_task_id(root), results)
    if not as_published and (unscored_count := sum(result.is_undecided for result in results)):
        report |= dict.fromkeys(("complete_pass", "partial_pass", "partial_pass_weighted"))
        report["unscored"] = unscored_count
    typer.echo(json.dumps(report, ensure_ascii=False, indent=2).encode(errors="replace"))  # UTF-8 in any locale.
    if as_published:
        return
    if errors_by_index:
        raise TaskError("\n".join(errors_by_index.values()))
    if failures := [f"{result.id}: {result.detail}" for result in results if result.status == "evaluator_error"]:
        raise JudgingError("\n".join(["Some checks could not be run, so there is no score.", *failures]))


async def _run_checklist(checks: "list[Check]", root: Path, as_published: bool) -> "list[CheckResult]":
    from contextlib import aclosing

    from refuto.rubrics.checks.checklist_runner import run_checks
    from refuto.rubrics.checks.path_resolution import DirectoryLayout
    from refuto.utilities.resource_registry import ResourceRegistry

    async with aclosing(ResourceRegistry()) as resources:
        return await run_checks(checks, DirectoryLayout.from_root(root), resources, as_published)


def _mark_malformed(result: "CheckResult", error_message: str) -> "CheckResult":
    status = "unsupported" if result.status == "unsupported" else "evaluator_error"
    return result.model_copy(update={"passed": False, "status": status, "detail": error_message})


def _read_task_id(root: Path) -> str:
    from refuto.rubrics.loaders.config_loader import read_yaml

    data = read_yaml(root / "task.yaml").data if (root / "task.yaml").is_file() else None
    declared_id = (data.get("task_id") or data.get("id")) if isinstance(data, dict) else None
    return str(declared_id or root.resolve().name)
