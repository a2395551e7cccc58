"""Calculates the numbers that Word prints before list items and numbered headings."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from refuto.evidence.documents.counter_formats import format_counter
from refuto.evidence.documents.ooxml_package import Element, parse_xml
from refuto.evidence.documents.word_parser import WORD_NS, find_related_part, find_value, is_enabled


@dataclass(frozen=True, eq=False)
class ListDefinition:
    """A `num` element, with the levels of its abstract definition and its own overrides."""

    abstract_id: str
    """Lists with the same abstract definition share their counters."""
    levels: dict[int, Element]
    start_overrides: dict[int, int]


@dataclass(frozen=True)
class ListItem:
    """The list membership of a paragraph."""

    definition: ListDefinition
    level_index: int
    layer_index: int
    """The index of the formatting layer that assigns the list."""

    @property
    def level(self) -> Element:
        return self.definition.levels[self.level_index]


class WordNumbering:
    """The list definitions of one document."""

    def __init__(self, document: Any) -> None:
        part = find_related_part(document.part, "numbering")
        root = parse_xml(part.blob if part else b"<numbering/>")
        abstracts = {item.get(f"{WORD_NS}abstractNumId"): item for item in root.findall(f"{WORD_NS}abstractNum")}
        abstract_ids_by_style = {find_value(item, "styleLink"): key for key, item in abstracts.items()}
        self._definitions = {}
        for instance in root.findall(f"{WORD_NS}num"):
            if (abstract_id := find_value(instance, "abstractNumId")) not in abstracts:
                continue
            if linked_style := find_value(abstracts[abstract_id], "numStyleLink"):
                abstract_id = abstract_ids_by_style.get(linked_style, abstract_id)
            levels = [*abstracts[abstract_id].iter(f"{WORD_NS}lvl"), *instance.iter(f"{WORD_NS}lvl")]
            start_overrides = {
                _get_level_index(override): _parse_integer(start)
                for override in instance.findall(f"{WORD_NS}lvlOverride")
                if (start := find_value(override, "startOverride"))
            }
            self._definitions[instance.get(f"{WORD_NS}numId")] = ListDefinition(
                abstract_id, {_get_level_index(level): level for level in levels}, start_overrides
            )

    def find_list_item(self, layers: Sequence[Element]) -> ListItem | None:
        """Return the list membership of the paragraph `layers[0]`, which is followed by its styles."""
        list_ids = (find_value(layer, "pPr/numPr/numId") for layer in layers)
        layer_index, list_id = next(((index, value) for index, value in enumerate(list_ids) if value), (0, ""))
        if (definition := self._definitions.get(list_id)) is None:
            return None
        indexes_by_style = {find_value(level, "pStyle"): str(index) for index, level in definition.levels.items()}
        level_indexes = (
            indexes_by_style.get(layer.get(f"{WORD_NS}styleId")) or find_value(layer, "pPr/numPr/ilvl")
            for layer in layers
        )
        level_index = _parse_integer(next(filter(None, level_indexes), "0"))
        return ListItem(definition, level_index, layer_index) if level_index in definition.levels else None


class ListCounters:
    """The counters of the lists in one part of a document."""

    def __init__(self) -> None:
        self._counters: dict[str, dict[int, int]] = defaultdict(dict)
        self._used_levels: set[tuple[ListDefinition, int]] = set()

    def advance_counter(self, item: ListItem) -> str:
        """Count `item`, and return its printed number with the trailing space. A bullet gives an empty string."""
        definition, counters = item.definition, self._counters[item.definition.abstract_id]
        for index, level in definition.levels.items():
            if index < item.level_index:
                counters.setdefault(index, _get_start(definition, index))
            elif index > item.level_index and item.level_index < _parse_integer(find_value(level, "lvlRestart", "9")):
                counters.pop(index, None)
        if item.level_index in definition.start_overrides and (definition, item.level_index) not in self._used_levels:
            counters.pop(item.level_index, None)
        self._used_levels.add((definition, item.level_index))
        counters[item.level_index] = counters.get(item.level_index, _get_start(definition, item.level_index) - 1) + 1
        if find_value(item.level, "numFmt") == "bullet":
            return ""

        def format_placeholder(match: re.Match[str]) -> str:
            if (index := int(match[1]) - 1) not in counters or index not in definition.levels:
                return ""
            is_legal = is_enabled(item.level.find(f"{WORD_NS}isLgl"))
            format_name = "decimal" if is_legal else find_value(definition.levels[index], "numFmt", "decimal")
            return format_counter(counters[index], format_name)

        number = re.sub(r"%([1-9])", format_placeholder, find_value(item.level, "lvlText"))
        return number + ("" if find_value(item.level, "suff") == "nothing" or not number else " ")


def _get_start(definition: ListDefinition, level_index: int) -> int:
    default_start = _parse_integer(find_value(definition.levels[level_index], "start"))
    return definition.start_overrides.get(level_index, default_start)


def _get_level_index(element: Element) -> int:
    return _parse_integer(element.get(f"{WORD_NS}ilvl", ""))


def _parse_integer(text: str) -> int:
    return int(text) if text.isdecimal() else 0
