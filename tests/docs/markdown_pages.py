"""Parses README.md and the pages in docs/ into code blocks, links and heading anchors."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGE_PATHS = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]


@dataclass(frozen=True)
class CodeBlock:
    """A fenced block. `title` is the file name in an opening fence such as `yaml title="task.yaml"`."""

    language: str
    title: str | None
    content: str
    line_number: int


@dataclass(frozen=True)
class ConsoleCommand:
    source: str
    expected_output: str
    line_number: int


def get_page_name(page_path):
    return page_path.stem.lower()


def read_page(page_name):
    return next(path for path in PAGE_PATHS if get_page_name(path) == page_name).read_text()


def parse_tokens(markdown):
    return MarkdownIt("commonmark").enable("table").parse(markdown)


def parse_code_blocks(markdown):
    blocks = []
    for token in parse_tokens(markdown):
        if token.type == "fence":
            title_match = re.search(r'title="([^"]+)"', token.info)
            language = token.info.partition(" ")[0]
            blocks.append(CodeBlock(language, title_match and title_match[1], token.content, token.map[0] + 1))
    return blocks


def parse_console_commands(block):
    """Split a `console` block at its `$ ` prompts. A line that ends in a backslash continues on the next line."""
    matches = list(re.finditer(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.content, re.MULTILINE))
    assert matches and matches[0].start() == 0, f"The console block at line {block.line_number} must start with '$ '."
    return [
        ConsoleCommand(match[1], match[2], block.line_number + 1 + block.content.count("\n", 0, match.start()))
        for match in matches
    ]


def list_link_targets(markdown):
    """Return the target of every link and image."""
    return [
        child.attrs["href" if child.type == "link_open" else "src"]
        for token in parse_tokens(markdown)
        for child in token.children or []
        if child.type in ("link_open", "image")
    ]


def list_heading_anchors(markdown):
    """Return the anchors that GitHub generates for the headings."""
    tokens = parse_tokens(markdown)
    slug_counts = Counter()
    anchors = []
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = "".join(child.content for child in tokens[index + 1].children)
            slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
            anchors.append(f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug)
            slug_counts[slug] += 1
    return anchors
