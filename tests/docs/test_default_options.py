"""Every command runs at least once as the installed `refuto` program, in a new process, with default options."""

import json
import re
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from typer.main import get_command

from refuto.service.cli import build_app
from tests.docs import setup_suites
from tests.docs.example_runner import ExampleRunner
from tests.docs.markdown_pages import PAGE_PATHS, REPOSITORY_ROOT, parse_code_blocks, parse_console_commands
from tests.support.askstream_files import make_sample_event, write_results
from tests.support.model_server import ModelServer

EXAMPLES_PATH = Path(__file__).with_name("default_options.md")
ADDRESS_FLAGS = {"--model", "--base-url", "--agent-model", "--agent-base-url", "--port"}
"""Flags that a test cannot omit, because it must use its own model server and a free port."""


def collect_required_flags(command, command_path="refuto"):
    """Return the required flags of each command that has no subcommands, by its path."""
    if not hasattr(command, "commands"):
        return {command_path: {flag for parameter in command.params if parameter.required for flag in parameter.opts}}
    return {
        path: flags
        for name, subcommand in command.commands.items()
        for path, flags in collect_required_flags(subcommand, f"{command_path} {name}").items()
    }


def list_invocations(markdown):
    """Return each `refuto` invocation in the `console` blocks, up to the next shell operator."""
    blocks = [block for block in parse_code_blocks(markdown) if block.language == "console"]
    sources = [command.source.replace("\\\n", " ") for block in blocks for command in parse_console_commands(block)]
    return [f"{match} " for source in sources for match in re.findall(r"(?:^|\()(refuto [^|&>;)]*)", source)]


def write_webtestbench_dataset(directory):
    (directory / "web_applications_zip").mkdir(parents=True)
    checklist = [{"id": 1, "content": "It shows notes.", "class": "FT", "pass": True, "bug": ""}]
    record = {"index": "WebTestBench_0001", "instruction": "Notes.", "category": "Tool", "checklist": checklist}
    (directory / "WebTestBench.jsonl").write_text(json.dumps(record))
    with zipfile.ZipFile(directory / "web_applications_zip/WebTestBench_0001.zip", "w") as archive:
        archive.writestr("app/index.html", "<p>Notes")


@pytest.mark.slow
def test_every_command_has_example_with_default_options():
    invocations = [text for path in [*PAGE_PATHS, EXAMPLES_PATH] for text in list_invocations(path.read_text())]
    missing_commands = [
        path
        for path, required_flags in collect_required_flags(get_command(build_app())).items()
        if not any(
            text.startswith(f"{path} ")
            and set(re.findall(r" (--?[a-z][\w-]*)", text)) <= required_flags | ADDRESS_FLAGS
            for text in invocations
        )
    ]
    assert missing_commands == [], f"Run these commands with default options in {EXAMPLES_PATH.name}."


@pytest.mark.browser
@pytest.mark.sandbox
@pytest.mark.service
def test_commands_run_with_default_options(tmp_path):
    directory = tmp_path / "project"
    shutil.copytree(REPOSITORY_ROOT / "examples", directory / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    write_webtestbench_dataset(directory / "WebTestBench")
    write_results(directory / "results/UPM", [make_sample_event()])
    runner = ExampleRunner(directory, state_directory=tmp_path)
    with ModelServer(lambda _: "<WAIT>") as server, setup_suites.set_up_page(runner), closing(runner):
        runner.replacements["http://127.0.0.1:8080/v1"] = server.get_base_url()
        runner.run_page(EXAMPLES_PATH.read_text())
    if runner.failures:
        pytest.fail("\n".join(runner.failures), pytrace=False)
