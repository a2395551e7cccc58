"""Changes a user's task.yaml, keeping its comments, its order and its line ends."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from refuto.rubrics.loaders.config_loader import read_text
from refuto.utilities.atomic_write import write_file_atomically

_COMMENT = re.compile(r"(?:^|\s)(#.*\S)", re.MULTILINE)
_LIST_INDENT = re.compile(r"^\w[^\n]*:[ \t]*(?:#.*)?\n(?:[ \t]*(?:#.*)?\n)*( *)- ", re.MULTILINE)


def edit_yaml(path: Path, mutate: Callable[[Any], None]) -> None:
    """Let `change` alter the parsed file. It is written whole or not at all."""
    original = read_text(path)
    source = original.replace("\r\n", "\n")
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1_000_000
    offset = len(match[1]) if (match := _LIST_INDENT.search(source)) else 2
    yaml.indent(mapping=2, sequence=offset + 2, offset=offset)
    data, buffer = yaml.load(source), io.StringIO()
    mutate(data)
    yaml.dump(data, buffer)
    edited = buffer.getvalue()
    # ruamel.yaml drops comments in a few places, such as before `---` and inside braces.
    dropped_comments = [comment for comment in _COMMENT.findall(source) if comment not in edited]
    edited = "".join(f"{comment}\n" for comment in dropped_comments) + edited
    write_file_atomically(path, edited.replace("\n", "\r\n") if "\r\n" in original else edited)
