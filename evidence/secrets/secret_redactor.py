"""Replaces every occurrence of the secrets in a set of files, and reports their locations."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from refuto.errors import SubmissionError
from refuto.evidence.file_tree import list_files
from refuto.evidence.secrets.file_rewriter import FileContent, FileRewriter
from refuto.evidence.secrets.secret_detector import (
    find_secrets,
    has_digit_and_letter,
    is_source_code,
)
from refuto.evidence.secrets.surrogate_keys import KeyReplacer
from refuto.evidence.secrets.surrogate_values import create_surrogate
from refuto.schema.run import Redaction
from refuto.settings import SettingsGroup
from refuto.utilities.text_formatting import replace_surrogates

MAX_SECRET_COUNT = 10_000
_MAX_REPORTED_FILES = 200
_LONG_VALUE_LENGTH = 16
"""A value of this length does not occur by chance."""
_KEY_STORE_SUFFIXES = (".p12", ".pfx", ".jks", ".keystore")
_TOKEN_PATTERN = re.compile(rb"[\w+/=.~@!#$%^&*:-]+")
_WORD_PATTERN = re.compile(rb"[\w+/.-]{8,}=*")
_IDENTIFIER_PATTERN = re.compile(rb"[A-Za-z_$][\w$.]*")
_CODE_CONTINUATION_PATTERN = re.compile(rb"[(\[=]|\.[A-Za-z]")

ContentVisitor = Callable[[Callable[[FileContent], bytes]], None]
"""Calls its argument on the content of each file, and stores the result."""


class RedactionSettings(SettingsGroup):
    """Controls redaction."""

    redact_secrets: bool = True
    """If false, submissions are archived and sent to models with their secrets."""


@dataclass(frozen=True)
class SecretRedactor:
    """Redacts the submissions to one task."""

    task_text: bytes = b""
    """A value that occurs here is not a secret. For example, a witness may sign in with it."""
    task_paths: Sequence[Path] = ()
    """A value that occurs in these files or directories is not a secret, because checks compare outputs with them."""
    keywords: Sequence[bytes] = ()
    """Lower-case strings that checks search for. Surrogates keep them, so that redaction cannot hide one."""

    def redact_directory(self, directory: Path) -> tuple[Redaction, ...]:
        """Replace the secrets in the files under `directory`, and return the changed files.

        Raises:
            SubmissionError: There are more than `MAX_SECRET_COUNT` secrets.
        """
        files = list_files(directory)
        redactions = self._redact_contents(lambda rewrite: _rewrite_files(files, rewrite))
        for name, path in files.items():
            if (
                name.lower().endswith(_KEY_STORE_SUFFIXES)
                and path.stat().st_size
                and RedactionSettings().redact_secrets
            ):
                path.write_bytes(b"")
                redactions.append(Redaction(path=name, kinds=("key store",), count=1))
        return tuple(redactions[:_MAX_REPORTED_FILES])

    def redact_text(self, text: bytes) -> bytes:
        """Return `text`, such as a log or a JSON trajectory, with its secrets replaced."""

        def rewrite_text(rewrite: Callable[[FileContent], bytes]) -> None:
            nonlocal text
            text = rewrite(FileContent("text", text))

        self._redact_contents(rewrite_text)
        return text

    def redact_patch(self, patch: bytes, directory: Path) -> bytes:
        """Return `patch` with the replacements that `redact_directory` made in `directory`, so that it applies."""
        lines = re.sub(rb"(?m)^[ +-]", b"", patch)
        values = [secret.value for secret in find_secrets(".env", lines)] + _WORD_PATTERN.findall(lines)
        originals = {create_surrogate(value): value for value in [*dict.fromkeys(values)][:MAX_SECRET_COUNT]}
        surrogates = {originals[value]: value for value in _find_in_files(originals, [directory])}
        return _replace_values(patch, _ValueMatcher(surrogates).iter_matches(FileContent("", patch)), surrogates)

    def _redact_contents(self, visit_contents: ContentVisitor) -> list[Redaction]:
        inventory = _SecretInventory()
        if RedactionSettings().redact_secrets:
            visit_contents(inventory.add_secrets)
        if not inventory.kinds:
            return []
        public_values = {value for value in inventory.kinds if value in self.task_text}
        public_values |= _find_in_files(inventory.kinds, self.task_paths)
        visit_contents(partial(inventory.add_related_values, _ValueMatcher(inventory.kinds)))
        surrogates = {
            value: surrogate
            for value in inventory.kinds.keys() - public_values - inventory.ordinary_words
            if (surrogate := inventory.key_surrogates.get(value) or create_surrogate(value, self.keywords)) != value
        }
        matcher = _ValueMatcher(surrogates)
        redactions: list[Redaction] = []

        def replace_secrets(content: FileContent) -> bytes:
            matches = [match for match in matcher.iter_matches(content) if inventory.is_secret(content, *match)]
            if matches:
                kinds = tuple(sorted({inventory.kinds[value] for value, _ in matches}))
                redactions.append(Redaction(path=replace_surrogates(content.path), kinds=kinds, count=len(matches)))
            return _replace_values(content.data, matches, surrogates)

        visit_contents(replace_secrets)
        return redactions


class _SecretInventory:
    """The secrets of one set of files. The `add_` methods return the content unchanged."""

    def __init__(self) -> None:
        self.kinds: dict[bytes, str] = {}
        self.key_surrogates: dict[bytes, bytes] = {}
        self.ordinary_words: set[bytes] = set()
        """Short values that also occur as ordinary text, such as "postgres". Replacing them would break the app."""
        self._locations: set[tuple[str, int | None]] = set()
        self._key_replacer = KeyReplacer()

    def add_secrets(self, content: FileContent) -> bytes:
        for value, surrogate in self._key_replacer.find_keys(content.data, content.is_text):
            self.kinds[value] = "private key"
            if surrogate:
                self.key_surrogates[value] = surrogate
        for secret in find_secrets(content.path, content.data):
            self.kinds.setdefault(secret.value, secret.kind)
            self._locations.add((content.path, secret.offset))
        if len(self.kinds) > MAX_SECRET_COUNT:
            raise SubmissionError(f"The submission has more than {MAX_SECRET_COUNT:,} secrets to redact.")
        return content.data

    def add_related_values(self, matcher: "_ValueMatcher", content: FileContent) -> bytes:
        """Record the ordinary words, and the public keys that must change with their private keys."""
        for value, surrogate in self._key_replacer.find_public_keys(content.data) if content.is_text else ():
            self.kinds[value], self.key_surrogates[value] = "public key", surrogate
        for value, offset in matcher.iter_matches(content):
            if len(value) < _LONG_VALUE_LENGTH and not self.is_secret(content, value, offset):
                self.ordinary_words.add(value)
        return content.data

    def is_secret(self, content: FileContent, value: bytes, offset: int) -> bool:
        """Return whether the occurrence of `value` at `offset` is the secret, as opposed to equal prose or code."""
        if value in self.key_surrogates:
            return content.is_text
        is_long = len(value) >= (_LONG_VALUE_LENGTH // 2 if has_digit_and_letter(value) else _LONG_VALUE_LENGTH)
        return (content.path, offset) in self._locations or (is_long and bool(_TOKEN_PATTERN.fullmatch(value)))


class _ValueMatcher:
    """Finds many values in one pass."""

    def __init__(self, values: Iterable[bytes]) -> None:
        self._values = sorted(values)
        self._automaton = BytesAhoCorasick(self._values, matchkind=MatchKind.LeftmostLongest)

    def iter_matches(self, content: FileContent) -> Iterator[tuple[bytes, int]]:
        """Yield each value with its offset, unless it is part of a longer word or is an identifier in source code."""
        data, is_code = content.data, is_source_code(content.path)
        for index, start, end in self._automaton.find_matches_as_indexes(data):
            value, before = self._values[index], data[max(0, start - 2) : start]
            is_inside_word = data[end : end + 1].isalnum() or (before[-1:].isalnum() and before[:1] != b"\\")
            is_identifier = (
                is_code
                and _IDENTIFIER_PATTERN.fullmatch(value)
                and (before.endswith(b".") or _CODE_CONTINUATION_PATTERN.match(data, end))
            )
            if not (is_identifier or (is_inside_word and content.is_text and len(value) < _LONG_VALUE_LENGTH)):
                yield value, start


def _replace_values(data: bytes, matches: Iterable[tuple[bytes, int]], replacements: Mapping[bytes, bytes]) -> bytes:
    parts, offset = [], 0
    for value, start in matches:
        parts += [data[offset:start], replacements[value]]
        offset = start + len(value)
    return b"".join([*parts, data[offset:]])


def _rewrite_files(files: Mapping[str, Path], rewrite: Callable[[FileContent], bytes]) -> None:
    rewriter = FileRewriter(rewrite)
    for name, path in files.items():
        data = path.read_bytes()
        if (new_data := rewriter.rewrite_file(name, data)) != data:
            path.write_bytes(new_data)


def _find_in_files(values: Iterable[bytes], paths: Iterable[Path]) -> set[bytes]:
    matcher, found_values = _ValueMatcher(values), set[bytes]()

    def collect_values(content: FileContent) -> bytes:
        found_values.update(value for value, _ in matcher.iter_matches(content))
        return content.data

    for path in filter(Path.exists, paths):
        _rewrite_files(list_files(path) if path.is_dir() else {path.name: path}, collect_values)
    return found_values
