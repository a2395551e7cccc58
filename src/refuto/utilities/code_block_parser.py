"""Extracts files and patches from the fenced code blocks of a model's chat reply."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from markdown_it import MarkdownIt

# No path component can consist only of dots, so a path cannot traverse out of the submission.
_PATH_PATTERN = (
    r"(?:\./)?((?:\.?[\w@$+\[(-][\w.@$+\[\]()-]{0,59}/){0,10}"
    r"(?:[\w$+\[-][\w.$+\[\]-]{0,59}\.[A-Za-z]\w{0,7}|\.[a-z][\w.-]{0,30}|(?:Proc|Docker|Make|Pip)file))"
)
_FENCE_INFO_PATTERN = re.compile(rf"""(?:\w+[\s:]+)?(?:\w+=)?["']?{_PATH_PATTERN}["']?""")
_CAPTION_PATTERN = re.compile(rf"(?:\d+[.)]\s+)?(?i:file(?:name)?:\s*)?{_PATH_PATTERN}[\s:]*")
_COMMENT_PATTERN = re.compile(rf"(?://|#|--|/\*|<!--)\s*(?i:file(?:name|path)?:\s*)?{_PATH_PATTERN}\s*(?:\*/|-->)?\s*")
_MENTION_PATTERN = re.compile(rf"[`*(]{_PATH_PATTERN}[`*)]")
_REFERENCE_PATTERN = re.compile(rf"""(?:src|href)=["']?/?{_PATH_PATTERN}["'\s>]""")
_FILE_HEADER_PATTERN = re.compile(r"^(?:diff --git |--- .*\n\+\+\+ .*\n@@)", re.MULTILINE)
_MAX_CAPTION_LENGTH = 200
_LANGUAGE_EXTENSIONS = {"markdown": "md", "javascript": "js", "typescript": "ts", "python": "py", "text": "txt"}


@dataclass(frozen=True)
class _CodeBlock:
    """A fenced code block."""

    info: str
    """The text after the opening fence."""
    caption: str
    """The line of prose before the block."""
    content: str

    @property
    def extension(self) -> str:
        language = self.info.partition(" ")[0].lower()
        return _LANGUAGE_EXTENSIONS.get(language, language)

    @property
    def is_patch(self) -> bool:
        return self.extension in ("diff", "patch", "") and contains_patch(self.content)

    def find_declared_name(self) -> str | None:
        """Return the path that is the whole of the info string, the caption, or a comment on the first line."""
        caption = re.sub(r"^_+(.*[^_])_+(?=:?$)", r"\1", re.sub("[*`]", "", self.caption).strip())
        return (
            _match_filename(_FENCE_INFO_PATTERN, self.info)
            or _match_filename(_CAPTION_PATTERN, caption)
            or _match_filename(_COMMENT_PATTERN, self.content.partition("\n")[0])
        )

    def find_implied_name(self, html: str) -> str | None:
        """Return the only path in the block's language that the caption mentions, or else that `html` loads."""
        for paths in (_MENTION_PATTERN.findall(self.caption), _REFERENCE_PATTERN.findall(html)):
            if len(candidates := {str(path) for path in paths if path.endswith(f".{self.extension}")}) == 1:
                return candidates.pop()
        return None


def contains_patch(text: str) -> bool:
    """Return whether `text` contains the file header of a unified diff."""
    return _FILE_HEADER_PATTERN.search(text) is not None


def extract_patches(reply: str) -> list[str]:
    """Return the content of each code block of `reply` that is a unified diff."""
    return [block.content for block in _iter_code_blocks(reply) if block.is_patch]


def extract_fenced_files(reply: str, filename: str) -> dict[str, bytes]:
    """Return the files in the code blocks of a Markdown reply, as UTF-8 content by relative path.

    A block is a file if it declares a name. If several blocks have the same name, the last is used. If none is named
    `filename`, that file is the last unnamed block in the language of its extension.

    Args:
        reply: The text of the model's reply.
        filename: The relative path of the main file.
    """
    files: dict[str, str] = {}
    unnamed_blocks: list[_CodeBlock] = []
    for block in _iter_code_blocks(reply):
        if block.is_patch and not filename.endswith((".diff", ".patch")):
            continue
        if name := block.find_declared_name():
            files[name] = block.content
        else:
            unnamed_blocks.append(block)
    suffix = PurePosixPath(filename).suffix.lstrip(".").lower()
    blocks_by_extension = {
        block.extension: block.content for block in unnamed_blocks if block.find_implied_name("") in (None, filename)
    }
    # A block without a language is the main file, except for a text document, where it is part of the content.
    main_block = blocks_by_extension.get(suffix, None if suffix in ("md", "txt") else blocks_by_extension.get(""))
    if main_block is not None:
        files.setdefault(filename, main_block)
    html = " ".join(match[0] for match in _REFERENCE_PATTERN.finditer(files.get(filename, "")))[:10_000]
    for block in reversed(unnamed_blocks):
        if block.extension != "md" and (name := block.find_implied_name("" if block.extension == suffix else html)):
            files.setdefault(name, block.content)
    directories = {str(directory) for name in files for directory in PurePosixPath(name).parents}
    return {name: text.encode(errors="replace") for name, text in files.items() if name not in directories}


def extract_files(reply: str, filename: str = "index.html") -> dict[str, bytes]:
    """Return the result of `extract_fenced_files` or, if that is empty, the whole `reply` as `filename`.

    Every reply can therefore be judged, and a malformed reply cannot avoid a low score.
    """
    return extract_fenced_files(reply, filename) or {filename: reply.encode(errors="replace")}


def _iter_code_blocks(reply: str) -> Iterator[_CodeBlock]:
    caption = ""
    for token in MarkdownIt("commonmark").disable(["inline", "html_block"]).parse(reply):
        if token.type == "inline":
            caption = token.content.rpartition("\n")[2][-_MAX_CAPTION_LENGTH - 1 :]
        elif token.type == "fence":
            yield _CodeBlock(token.info.strip(), caption, token.content)
            caption = ""


def _match_filename(pattern: re.Pattern[str], text: str) -> str | None:
    match = pattern.fullmatch(text) if len(text) <= _MAX_CAPTION_LENGTH else None
    return match[1] if match else None
