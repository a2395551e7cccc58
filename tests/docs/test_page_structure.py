"""Checks on each page that run no example."""

import re
import shlex
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from typer.main import get_command

from refuto.service.cli import build_app
from tests.docs.markdown_pages import (
    PAGE_PATHS,
    get_page_name,
    list_heading_anchors,
    list_link_targets,
    parse_code_blocks,
    parse_console_commands,
    parse_tokens,
    read_page,
)

for_each_page = pytest.mark.parametrize("page_path", PAGE_PATHS, ids=get_page_name)


@cache
def get_root_command():
    return get_command(build_app())


def find_unknown_arguments(arguments):
    """Return the subcommands and flags in the `arguments` of `refuto` that do not exist."""
    command = get_root_command()
    while hasattr(command, "commands") and arguments and not arguments[0].startswith("-"):
        name, *arguments = arguments
        if name not in command.commands:
            return [name]
        command = command.commands[name]
    known_flags = {"--help", *(flag for option in command.params for flag in [*option.opts, *option.secondary_opts])}
    flags = [match[1] for argument in arguments if (match := re.match(r"\[?(--[\w-]+)", argument))]
    return [flag for flag in flags if flag not in known_flags]


@for_each_page
def test_relative_links_and_anchors_resolve(page_path):
    broken_targets = []
    for target in list_link_targets(page_path.read_text()):
        url = urlsplit(target)
        if url.scheme:
            continue
        path = page_path.parent / unquote(url.path) if url.path else page_path
        if not path.exists() or (url.fragment and url.fragment not in list_heading_anchors(path.read_text())):
            broken_targets.append(target)
    assert broken_targets == []


@for_each_page
def test_page_opens_with_command_and_output(page_path):
    """Before the first subheading or table, there must be a `console` block that shows output."""
    markdown = page_path.read_text()
    end_line = next((token.map[0] for token in parse_tokens(markdown) if token.tag in ("h2", "table")), None)
    blocks = parse_code_blocks("\n".join(markdown.splitlines()[:end_line]))
    commands = [command for block in blocks if block.language == "console" for command in parse_console_commands(block)]
    assert any(command.expected_output.strip(". \n") for command in commands)


@for_each_page
def test_sh_blocks_use_existing_commands_and_flags(page_path):
    scripts = [block.content for block in parse_code_blocks(page_path.read_text()) if block.language == "sh"]
    unknown_arguments = [
        argument
        for script in scripts
        for arguments in re.findall(r"(?:^|[|&;(] *|=\S* +)refuto +([^\n|&;)#]*)", script.replace("\\\n", " "), re.M)
        for argument in find_unknown_arguments(shlex.split(arguments))
    ]
    assert unknown_arguments == []


def test_readme_links_to_every_page():
    assert {f"docs/{path.name}" for path in PAGE_PATHS[1:]} - set(list_link_targets(read_page("readme"))) == set()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("judge TASK APP [--json]", []), ("judge --jsno", ["--jsno"]), ("token craete", ["craete"])],
)
def test_unknown_commands_and_flags_are_detected(arguments, expected):
    assert find_unknown_arguments(arguments.split()) == expected
