"""Resolves effective Word formatting from direct formatting, style inheritance and the document defaults."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from refuto.evidence.documents.ooxml_package import Element, OfficeTheme
from refuto.evidence.documents.parsed_document import truncate_to_line
from refuto.evidence.documents.word_numbering import ListItem, WordNumbering
from refuto.evidence.documents.word_parser import WORD_NS, extract_paragraph_text, find_related_part, is_enabled
from refuto.utilities.text_formatting import format_count

EAST_ASIAN = re.compile("[\u2e80-\ud7ff\uf900-\ufaff\uff00-\uffef]")
_ALIGNMENTS = {"both": "justify", "start": "left", "end": "right"}


class WordStyleResolver:
    """Resolves formatting in one document. Result keys are the field names of the formatting checks."""

    def __init__(self, document: Any) -> None:
        root = self._style_root = document.styles.element
        self._styles = {style.get(f"{WORD_NS}styleId"): style for style in root.iter(f"{WORD_NS}style")}
        default_style_ids = [
            style_id for style_id, style in self._styles.items() if style.get(f"{WORD_NS}default") in ("1", "true")
        ]
        self._default_style_id = next(
            (style_id for style_id in default_style_ids if self._styles[style_id].get(f"{WORD_NS}type") == "paragraph"),
            None,
        )
        self._defaults = root.findall(f"{WORD_NS}docDefaults/*")
        theme = find_related_part(document.part, "theme")
        self._theme = OfficeTheme.from_xml(theme.blob if theme else None)
        self._numbering = WordNumbering(document)

    def find_list_item(self, paragraph: Element) -> ListItem | None:
        return self._numbering.find_list_item([paragraph, *self._get_paragraph_styles(paragraph)])

    def may_hide_text(self, root: Element) -> bool:
        """Return whether any formatting below `root`, or any style, hides text. If not, `is_hidden` is always false."""
        return any(item.find(f".//{WORD_NS}vanish") is not None for item in (root, self._style_root))

    def is_hidden(self, run: Element, paragraph: Element) -> bool:
        return _resolve_toggle("vanish", run, *self._get_run_styles(run, paragraph))

    def resolve_font(self, run: Element, paragraph: Element) -> dict[str, object]:
        character_styles, inherited = self._get_run_styles(run, paragraph)
        layers = [run, *character_styles, *inherited]
        color = _find_attribute(layers, "rPr/color", "val") or "auto"
        underline = next(_iter_properties(layers, "rPr/u"), None)
        scripts = ["ascii", "eastAsia"] if EAST_ASIAN.search(extract_paragraph_text(run)) else ["ascii"]
        return {
            "font_name": [self._resolve_typeface(layers, script) for script in scripts],
            "font_size_pt": _parse_points(_find_attribute(layers, "rPr/sz", "val") or "20", units_per_point=2),
            "bold": _resolve_toggle("b", run, character_styles, inherited),
            "italic": _resolve_toggle("i", run, character_styles, inherited),
            "underline": underline is not None and underline.get(f"{WORD_NS}val") != "none",
            "color_rgb": "000000" if color == "auto" else color,
        }

    def resolve_paragraph_format(self, paragraph: Element) -> dict[str, object]:
        from docx.styles import BabelFish

        styles = self._get_paragraph_styles(paragraph)
        layers = [paragraph, *styles, *self._defaults]
        if list_item := self.find_list_item(paragraph):  # A list level's indents rank below the layer that assigns it.
            layers.insert(list_item.layer_index + 1, list_item.level)

        def get_points(path: str, *names: str) -> float:
            return _parse_points(_find_attribute(layers, path, *names) or "0")

        alignment = _find_attribute(layers, "pPr/jc", "val") or "left"
        line = _find_attribute(layers, "pPr/spacing", "line") or "240"
        in_lines = (_find_attribute(layers, "pPr/spacing", "lineRule") or "auto") == "auto"
        return {
            "style_name": BabelFish.internal2ui(_find_attribute(styles, "name", "val") or "Normal"),
            "alignment": _ALIGNMENTS.get(alignment, alignment),
            "left_indent_pt": get_points("pPr/ind", "left", "start"),
            "right_indent_pt": get_points("pPr/ind", "right", "end"),
            "first_line_indent_pt": _resolve_first_line_indent(layers),
            "space_before_pt": get_points("pPr/spacing", "before"),
            "space_after_pt": get_points("pPr/spacing", "after"),
            "line_spacing": _parse_points(line, units_per_point=240 if in_lines else 20),
        }

    def _get_run_styles(self, run: Element, paragraph: Element) -> tuple[list[Element], list[Element]]:
        """Return the character styles of `run`, and the layers that it inherits from `paragraph`."""
        character_styles = list(self._iter_style_chain(_find_attribute([run], "rPr/rStyle", "val")))
        return character_styles, [*self._get_paragraph_styles(paragraph), *self._defaults]

    def _get_paragraph_styles(self, paragraph: Element) -> list[Element]:
        style_id = _find_attribute([paragraph], "pPr/pStyle", "val")
        return list(self._iter_style_chain(style_id)) or list(self._iter_style_chain(self._default_style_id))

    def _iter_style_chain(self, style_id: str | None) -> Iterator[Element]:
        seen = set()
        while style_id in self._styles and style_id not in seen:
            seen.add(style_id)
            yield (style := self._styles[style_id])
            style_id = _find_attribute([style], "basedOn", "val")

    def _resolve_typeface(self, layers: list[Element], script: str) -> str:
        for fonts in _iter_properties(layers, "rPr/rFonts"):
            if role := fonts.get(f"{WORD_NS}{script}Theme"):
                return self._theme.fonts.get(f"{role[:5]}-{'ea' if 'EastAsia' in role else 'latin'}", "")
            if name := fonts.get(f"{WORD_NS}{script}"):
                return str(name)
        return "Times New Roman"


def summarize_formats(samples: Iterable[tuple[Mapping[str, object], str]], noun: str) -> Iterator[str]:
    """Yield a line for each distinct format in `samples`, with its count and an example, most frequent first."""
    examples = defaultdict(list)
    for formatting, text in samples:
        display_values = {
            key: "/".join(filter(None, value)) if isinstance(value, list) else value
            for key, value in formatting.items()
        }
        properties = (key if value is True else f"{key} {value}" for key, value in display_values.items() if value)
        examples[", ".join(properties)].append(text)
    for description, texts in sorted(examples.items(), key=lambda pair: -len(pair[1])):
        yield f"{format_count(len(texts), noun)}, such as {truncate_to_line(texts[0], 40)!r}: {description}"


def _iter_properties(layers: list[Element], path: str) -> Iterator[Element]:
    *outer, name = path.split("/")
    for layer in layers:
        for parent in layer.iterchildren(WORD_NS + outer[0]) if outer else [layer]:
            yield from parent.iterchildren(WORD_NS + name)


def _find_attribute(layers: list[Element], path: str, *names: str) -> str | None:
    return next(
        (value for item in _iter_properties(layers, path) for name in names if (value := item.get(WORD_NS + name))),
        None,
    )


def _find_flag(layers: list[Element], name: str) -> bool | None:
    flag = next(_iter_properties(layers, f"rPr/{name}"), None)
    return None if flag is None else is_enabled(flag)


def _resolve_toggle(name: str, run: Element, character_styles: list[Element], inherited: list[Element]) -> bool:
    # Direct formatting sets the value, whereas a character style toggles the paragraph style's value.
    if (direct := _find_flag([run], name)) is not None:
        return direct
    return bool(_find_flag(character_styles, name)) != bool(_find_flag(inherited, name))


def _resolve_first_line_indent(layers: list[Element]) -> float:
    for indent in _iter_properties(layers, "pPr/ind"):
        for name, sign in (("hanging", -1), ("firstLine", 1)):
            if value := indent.get(WORD_NS + name):
                return sign * _parse_points(value)
    return 0


def _parse_points(measure: str, units_per_point: int = 20) -> float:
    return float(measure.removesuffix("pt")) / (1 if measure.endswith("pt") else units_per_point)
