"""Has a model find the names and credentials that no pattern recognizes, and replaces them.

This model sees what the agent did after each cutoff. Its reply is only searched for, and never put in a task.
"""

import asyncio
import random
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from refuto.evidence.secrets.secret_detector import is_source_code
from refuto.harness.transcripts.conversation_redaction import RedactedConversation, is_generated_file
from refuto.harness.transcripts.workspaces.workspace_files import extract_texts
from refuto.harness.transcripts.workspaces.workspace_replay import UnknownState
from refuto.models.client import ModelClient
from refuto.models.prompt_templates import render_prompt, wrap_untrusted_text
from refuto.schema.base_models import InputModel
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.model_messages import Message
from refuto.schema.model_spec import ModelSpec

_MAX_CHUNK_LENGTH, _MAX_CHUNK_COUNT = 60_000, 8
_MAX_VALUE_LENGTH = 200
_OFFICE_SUFFIXES = (".docx", ".xlsx", ".pptx", ".odt", ".ods", ".odp")
_WORD_PATTERN = re.compile(r"[^\W_]+")
_DATE_PATTERN = re.compile(
    r"(?:19|20)\d\d\D\d\d?\D(\d\d?)日?|\d\d?[./-](1[3-9]|[23]\d)[./-]\d{2,4}|(\d\d?)[./-]\d\d?[./-]\d{2,4}"
    r"|(\d\d?)\D{3,20}(?:19|20)\d\d|[^\W\d]{3,10}\.? (\d\d?)(?:st|nd|rd|th)?,? (?:19|20)\d\d"
)
"""Each alternative captures the day."""
_CONSONANTS, _VOWELS = "bdfgklmnprstvz", "aeiou"


# The name and the field are sent to the model as JSON Schema.
class PrivateValues(InputModel):
    values: list[str]


@dataclass(frozen=True)
class PrivateValueSearchResult:
    """The conversation with its private values replaced."""

    conversation: RedactedConversation
    is_complete: bool
    """False if some text was beyond the limit, so that the model did not read it."""


async def redact_private_values(
    conversation: RedactedConversation, models: ModelClient, spec: ModelSpec
) -> PrivateValueSearchResult:
    """Replace the private values of `conversation`. All tasks of a conversation make the same, cached, requests."""
    chunk_length = min(_MAX_CHUNK_LENGTH, models.get_limits(spec).context_window or sys.maxsize)
    text = await asyncio.to_thread(_collect_text, conversation, chunk_length * _MAX_CHUNK_COUNT)
    values: list[str] = []
    for start in range(0, min(len(text), chunk_length * _MAX_CHUNK_COUNT), chunk_length):
        chunk = text[max(start - _MAX_VALUE_LENGTH, 0) : start + chunk_length]
        reply = await models.generate_object(
            spec,
            render_prompt("harness.transcripts", "private_values").text,
            [Message("user", (wrap_untrusted_text(chunk),))],
            PrivateValues,
            role="redactor",
            call_log=ModelCallLog(),
        )
        values += reply.values
    replacer = ValueReplacer(values)
    redacted = await asyncio.to_thread(conversation.rewrite_texts, replacer.replace_values)
    redacted.redaction_counts.update({"found by the model": len(replacer.values)} if replacer.values else {})
    return PrivateValueSearchResult(redacted, len(text) <= chunk_length * _MAX_CHUNK_COUNT)


class ValueReplacer:
    """Replaces each word of some values by a word of the same length and letter case.

    A word always gets the same surrogate, so that duplicates, short forms and capitalization stay as they were.
    """

    def __init__(self, values: Iterable[str]) -> None:
        stripped_values = {value.strip() for value in values if "example.com" not in value}
        self.values = sorted(filter(_is_replaceable, stripped_values), key=lambda value: (-len(value), value))
        alternatives = "|".join(map(_build_value_pattern, self.values)) or "(?!)"
        self._pattern = re.compile(rf"(?:(?<=\\[nrt])|(?<![A-Za-z0-9\\]))(?:{alternatives})(?![A-Za-z0-9])")
        self._surrogates: dict[str, str] = {}

    def replace_values(self, text: str) -> str:
        return self._pattern.sub(self._replace_value, text)

    def _replace_value(self, match: re.Match[str]) -> str:
        """Replace each word. A date keeps its year and month, because a task can depend on a person's age."""
        date = _DATE_PATTERN.fullmatch(match[0])
        if date is None or date.lastindex is None:
            return _WORD_PATTERN.sub(self._replace_word, match[0])
        # Days up to 12 keep the date valid even if the field is really the month.
        day = int(date[date.lastindex])
        new_day = random.Random(self.values.index(match[0]) if match[0] in self.values else 0).randint(1, 11)
        start, end = date.span(date.lastindex)
        return f"{match[0][:start]}{new_day + (new_day >= day):0{end - start}}{match[0][end:]}"

    def _replace_word(self, match: re.Match[str]) -> str:
        word = "".join(character.lower()[0] for character in match[0])
        if word not in self._surrogates:
            # The seed is the word's position, so the surrogate reveals only its shape.
            surrogates = (_generate_word(word, f"{len(self._surrogates)} {attempt}") for attempt in count())
            used_words = {word, *(self._surrogates.values() if len(word) > 3 else ())}
            self._surrogates[word] = next(item for item in surrogates if item not in used_words)
        pairs = zip(match[0], self._surrogates[word], strict=True)
        return "".join(new.upper() if old.isupper() else new for old, new in pairs)


def _is_replaceable(value: str) -> bool:
    return (3 if value.isascii() else 2) <= len(value) <= _MAX_VALUE_LENGTH and bool(_WORD_PATTERN.search(value))


def _build_value_pattern(value: str) -> str:
    """Match several words in any case and with any separator. One word in lower case can be an ordinary word."""
    if len(words := value.split()) > 1:
        return "(?i:" + r"[\s._-]{1,3}".join(map(re.escape, words)) + ")"
    return f"{re.escape(value)}|{re.escape(value.upper())}"


def _generate_word(word: str, seed: str) -> str:
    """Return a word with digits where `word` has them. A leading zero is kept, as in a postal code."""
    generator = random.Random(seed)
    characters = [
        generator.choice("123456789" if character.isdigit() else _VOWELS if index % 2 else _CONSONANTS)
        for index, character in enumerate(word)
    ]
    return "".join(["0", *characters[1:]] if word[0] == "0" and word[1:] else characters)


def _collect_text(conversation: RedactedConversation, max_length: int) -> str:
    """Return each different line of the conversation's texts, stopping after `max_length` characters."""
    lines, length = dict[str, None](), 0
    for line in (line.strip() for text in _iter_texts(conversation) for line in text.splitlines()):
        if line not in lines:
            lines[line], length = None, length + len(line) + 1
        if length > max_length + 1:
            break
    return "\n".join(lines)


def _iter_texts(conversation: RedactedConversation) -> Iterator[str]:
    """Yield the messages, then the documents and data, and then the source code, each with the smallest first."""
    yield from (text for turn in conversation.turns for text in (turn.message, *turn.replies))
    files = {(item.name, item.content) for turn in conversation.turns for item in turn.attachments if item.content}
    for state in conversation.states:
        files.update(() if isinstance(state, UnknownState) else ((name, file.content) for name, file in state.items()))
    for name, content in sorted(files, key=lambda file: (is_source_code(file[0]), len(file[1]), file)):
        for text in () if is_generated_file(name) else extract_texts(name, content):
            yield re.sub(r"<[^<>]*>", "\n", text) if name.lower().endswith(_OFFICE_SUFFIXES) else text
