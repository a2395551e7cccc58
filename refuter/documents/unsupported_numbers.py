"""Probe that finds numbers that appear in no reference, and pairs each with the most similar reference line."""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from refuto.evidence.documents.document_index import IndexedDocument
from refuto.evidence.documents.parsed_document import truncate_to_line
from refuto.evidence.documents.workbook_reader import DISPLAYED_TEXT, parse_formatted_cells
from refuto.refuter.documents.probe_interface import (
    DocumentProbe,
    DocumentProbeInput,
    EvidenceQuote,
    create_lead,
    is_prose,
    split_sentences,
    truncate_leads,
)
from refuto.schema.evidence import Evidence
from refuto.schema.verdicts import Finding

_UNIT_MULTIPLIERS = {
    "k": 1e3,
    "thousand": 1e3,
    "千": 1e3,
    "万": 1e4,
    "m": 1e6,
    "million": 1e6,
    "亿": 1e8,
    "bn": 1e9,
    "billion": 1e9,
}
_NUMBER_WITH_UNIT_PATTERN = re.compile(
    r"(?<![A-Za-z0-9_./#])(?<!\d[-:,])(?P<sign>[$€£¥￥])?(?P<number>\d{1,3}(?:,\d{3})+|\d{1,15})(?:\.(?P<decimals>\d{1,15}))?"
    rf"(?: ?(?P<unit>%|％|{'|'.join(sorted(_UNIT_MULTIPLIERS, key=len, reverse=True))})(?![a-z]))?(?![0-9_/]|[-:.,]\d)",
    re.IGNORECASE,
)
_PLAIN_NUMBER_PATTERN = re.compile(r"\d{1,15}(?:\.\d+)?")
_NUMBER_START_PATTERN = re.compile(r"(?<![A-Za-z_\d])\d")
_WORD_PATTERN = re.compile(r"[\u2e80-\ud7ff]|[^\W\d_\u2e80-\ud7ff]{3,}")
_SHEET_ROW_PATTERN = re.compile(r"[A-Z]{1,3}\d+: ")
_YEARS = range(2010, 2040)
_MAX_MATCHED_NUMBERS = 40
_MAX_WORD_FREQUENCY = 500
"""A word that occurs in more reference lines than this is ignored when matching lines."""


@dataclass(frozen=True, slots=True)
class NumberMention:
    """A number in a text, with its character offset, precision and unit."""

    text: str
    offset: int
    number: float
    rounding_tolerance: float
    """Half a unit of the last written digit."""
    unit_multiplier: float
    """The factor of the unit: for example 1000 for "k", 0.01 for "%" and 1 for none."""


def find_unsupported_numbers(probe_input: DocumentProbeInput) -> list[Finding] | None:
    """Return leads for the numbers that the references and the task do not support, or None without references."""
    sources = [source for reference in probe_input.references for source in reference.iter_texts()]
    if not sources:
        return None
    stated_values = {
        value
        for text in (probe_input.task_text, *(text for _, text in sources))
        for value in _iter_numeric_values(text)
    }
    known_values = sorted(
        stated_values | {value for reference in probe_input.references for value in _iter_column_aggregates(reference)}
    )
    unsupported: dict[str, tuple[NumberMention, EvidenceQuote]] = {}
    for quote in _iter_statements(probe_input):
        for mention in _iter_number_mentions(quote[1]):
            if mention.text not in unsupported and not _is_known_value(mention, known_values):
                unsupported[mention.text] = mention, quote
    line_index = _ReferenceLineIndex(sources if unsupported else ())
    matches = [
        (*line_index.find_best_match(mention, quote[1]), mention, quote)
        for mention, quote in list(unsupported.values())[:_MAX_MATCHED_NUMBERS]
    ]
    matches.sort(key=lambda entry: -entry[0])
    return truncate_leads([_build_lead(*entry[1:]) for entry in matches], len(unsupported))


def _build_lead(source: EvidenceQuote | None, mention: NumberMention, quote: EvidenceQuote) -> Finding:
    summary = f"{mention.text} is in no reference. {quote[0].title} says “{truncate_to_line(quote[1])}”"
    if source is None:
        return create_lead("unsupported_figure", summary, quote)
    summary += f" The nearest line, in {source[0].title}, is “{truncate_to_line(source[1])}”"
    return create_lead("unsupported_figure", summary, quote, source)


def _iter_statements(probe_input: DocumentProbeInput) -> Iterator[EvidenceQuote]:
    """Yield the artifact's sheet rows or prose sentences. Code is skipped, because its numbers are not claims."""
    for item, text in probe_input.artifact.iter_texts():
        if probe_input.file_family == "xlsx":
            yield from ((item, line) for line in text.split("\n") if _SHEET_ROW_PATTERN.match(line))
        elif is_prose(probe_input, item):
            yield from ((item, sentence) for sentence in split_sentences(text))


def _iter_number_mentions(text: str) -> Iterator[NumberMention]:
    """Yield the numbers in `text`, except bare integers below 100, years, dates, times, names and derived cell text."""
    derived_spans = [match.span() for match in re.finditer(r"[^|]*\{=[^|]*", text)] if "{=" in text else []
    derived_spans += [match.span() for match in DISPLAYED_TEXT.finditer(text)] if "[displayed:" in text else []
    for match in _NUMBER_WITH_UNIT_PATTERN.finditer(text):
        decimals, unit = match["decimals"] or "", (match["unit"] or "").lower()
        number = float(f"{match['number'].replace(',', '')}.{decimals}")
        is_count_or_year = match[0].isdigit() and (number < 100 or number in _YEARS)
        if is_count_or_year or any(start <= match.start() < end for start, end in derived_spans):
            continue
        unit_multiplier = _UNIT_MULTIPLIERS.get(unit, 0.01 if unit else 1)
        yield NumberMention(match[0], match.start(), number, 0.5 / 10 ** len(decimals), unit_multiplier)


def _iter_numeric_values(text: str) -> Iterator[float]:
    """Yield every possible reading of the numbers in `text`. In a CSV file, "1,250" may be 1250, or 1 and 250."""
    yield from map(float, _PLAIN_NUMBER_PATTERN.findall(text))
    yield from map(float, _PLAIN_NUMBER_PATTERN.findall(re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text)))
    yield from (
        value
        for mention in _iter_number_mentions(text)
        for value in (mention.number, mention.number * mention.unit_multiplier)
    )


def _iter_column_aggregates(reference: IndexedDocument) -> Iterator[float]:
    """Yield the sum and mean of each table column in `reference`. Reports commonly derive these values."""
    columns = defaultdict(list)
    for item, text in reference.iter_texts():
        table = item.title.rpartition(" (part ")[0].rpartition(" ")[0]
        for line in text.split("\n"):
            if _SHEET_ROW_PATTERN.match(line):
                cells = [(cell.column, cell.value) for cell in parse_formatted_cells(line)]
            else:
                cell_texts = re.split(r" \| |\t" if " | " in line else "[,;\t]", line)
                cells = [(str(index), cell_text) for index, cell_text in enumerate(cell_texts)]
            for column, value in cells:
                if _PLAIN_NUMBER_PATTERN.fullmatch(number := value.strip().replace(",", "")):
                    columns[table, column].append(float(number))
    return (result for numbers in columns.values() for result in (sum(numbers), sum(numbers) / len(numbers)))


def _is_known_value(mention: NumberMention, known_values: list[float]) -> bool:
    for multiplier in {1, mention.unit_multiplier}:
        low, high = ((mention.number + sign * mention.rounding_tolerance * 1.000001) * multiplier for sign in (-1, 1))
        if bisect.bisect_left(known_values, low) < bisect.bisect_right(known_values, high):
            return True
    return False


class _ReferenceLineIndex:
    """An inverted index from words to the reference sentences and rows that contain a number."""

    def __init__(self, sources: Iterable[tuple[Evidence, str]]) -> None:
        self._lines = [
            (item, line)
            for item, text in sources
            for line in split_sentences(text)
            if _NUMBER_START_PATTERN.search(line)
        ]
        self._line_indexes_by_word = defaultdict(list)
        for index, (_, line) in enumerate(self._lines):
            for word in dict.fromkeys(_WORD_PATTERN.findall(line.casefold())):
                self._line_indexes_by_word[word].append(index)

    def find_best_match(self, mention: NumberMention, sentence: str) -> tuple[float, EvidenceQuote | None]:
        """Return the score and quote of the line that best matches `sentence`, or (0, None) if no word is shared.

        A shared word scores more the rarer it is in the references and the closer it is to `mention`.
        """
        scores: Counter[int] = Counter()
        for word in _WORD_PATTERN.finditer(sentence):
            indexes = self._line_indexes_by_word.get(word[0].casefold(), ())
            distance = (
                mention.offset - word.end() if word.end() <= mention.offset else 2 * (word.start() - mention.offset)
            )
            for index in indexes if len(indexes) <= _MAX_WORD_FREQUENCY else ():
                scores[index] += 1_000_000 // (len(indexes) * (20 + distance))
        top_scores = scores.most_common(1)
        return (top_scores[0][1], self._lines[top_scores[0][0]]) if top_scores else (0, None)


PROBE = DocumentProbe(
    "Figures that appear in no reference",
    r"figure|number|numer|amount|value|fact|accura|correct|faithful|source|reference|total|数|准确|事实|正确|一致|来源",
    find_unsupported_numbers,
)
