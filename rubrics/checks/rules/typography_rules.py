"""Rules that check text formatting in Word documents and slide decks."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeVar

from refuto.evidence.documents.ooxml_package import DRAWING_NS
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.slide_reader import extract_shape_text, open_deck
from refuto.evidence.documents.slide_style_resolver import SlideStyleResolver
from refuto.evidence.documents.word_document import open_printed_document
from refuto.evidence.documents.word_parser import UNKNOWN_FORMAT, WORD_NS, extract_paragraph_text, open_word_document
from refuto.evidence.documents.word_style_resolver import WordStyleResolver
from refuto.rubrics.checks.path_resolution import ConfinedPath
from refuto.rubrics.checks.rules.expected_format import (
    ExpectedFont,
    ExpectedFormat,
    Formatting,
    find_run_spans,
    get_direct_font,
)
from refuto.rubrics.checks.rules.file_check_interface import (
    CheckContext,
    CheckRule,
    ConclusiveStatus,
    UnsupportedFormatError,
)
from refuto.utilities.text_normalization import normalize_typography

T = TypeVar("T")
Candidates = Iterator[Sequence[Formatting]]


class ParagraphSelector(ExpectedFormat):
    """Selects body paragraphs by `paragraph_number` (from 1), else `paragraph_index` (from 0), else `text`.

    With none of them set, all paragraphs are selected.
    """

    paragraph_number: int | None = None
    paragraph_index: int | None = None
    text: str | None = None

    def select_paragraphs(self, document: Any, published: bool) -> list[Any]:
        if self.paragraph_number is not None or self.paragraph_index is not None:
            selected = _select_by_position(document.paragraphs, self.paragraph_number, self.paragraph_index)
        elif published:
            selected = [paragraph for paragraph in document.paragraphs if (self.text or "") in paragraph.text]
        else:
            texts = ((paragraph, extract_paragraph_text(paragraph._p)) for paragraph in document.paragraphs)
            selected = [paragraph for paragraph, text in texts if text.strip() and _contains_text(text, self.text)]
        return [paragraph for paragraph in selected if paragraph._p.get(UNKNOWN_FORMAT) is None]


class WordFontMatch(ParagraphSelector, ExpectedFont):
    """The expected font of selected text runs in a Word document."""

    run_index: int | None = None
    run_text: str | None = None
    underline: bool | None = None
    color_rgb: str | None = None

    def iter_candidates(self, document: Any, published: bool) -> Candidates:
        styles = WordStyleResolver(document)
        for paragraph in self.select_paragraphs(document, published):
            if self.run_index is not None or published:
                if self.run_index is None:
                    runs = [run for run in paragraph.runs if (self.run_text or "") in run.text]
                else:
                    runs = _select_by_position(paragraph.runs, None, self.run_index)
                for run in runs:
                    if published:
                        yield [get_direct_font(run.font, run.font.color.rgb)]
                    else:
                        yield [styles.resolve_font(run._r, paragraph._p)]
                continue
            runs = list(paragraph._p.iter(f"{WORD_NS}r"))
            for span in find_run_spans(list(map(extract_paragraph_text, runs)), self.run_text):
                yield [styles.resolve_font(runs[index], paragraph._p) for index in span]


class ParagraphMatch(ParagraphSelector):
    """The expected format of selected paragraphs in a Word document."""

    style_name: str | None = None
    alignment: str | None = None
    left_indent_pt: float | None = None
    right_indent_pt: float | None = None
    first_line_indent_pt: float | None = None
    space_before_pt: float | None = None
    space_after_pt: float | None = None
    line_spacing: float | None = None
    """In lines, or in points for fixed spacing."""

    def iter_candidates(self, document: Any, published: bool) -> Candidates:
        styles = WordStyleResolver(document)
        for paragraph in self.select_paragraphs(document, published):
            yield [
                _get_direct_paragraph_format(paragraph) if published else styles.resolve_paragraph_format(paragraph._p)
            ]


class SlideTextMatch(ExpectedFont):
    """The expected font of selected text runs in a slide deck."""

    slide_number: int | None = None
    slide_index: int | None = None
    text: str | None = None
    """Selects the shapes that contain this text."""
    run_text: str | None = None
    color_rgb: str | None = None

    def iter_candidates(self, deck: Any, published: bool) -> Candidates:
        for slide in _select_by_position(list(deck.slides), self.slide_number, self.slide_index):
            if published:
                yield from self._iter_published_candidates(slide)
            else:
                yield from self._iter_resolved_candidates(slide, SlideStyleResolver(slide, deck))

    def _iter_published_candidates(self, slide: Any) -> Candidates:
        frames = [shape.text_frame for shape in slide.shapes if shape.has_text_frame]
        paragraphs = [
            paragraph for frame in frames if (self.text or "") in frame.text for paragraph in frame.paragraphs
        ]
        for run in (run for paragraph in paragraphs for run in paragraph.runs if (self.run_text or "") in run.text):
            color = run._r.find(f"{DRAWING_NS}rPr/{DRAWING_NS}solidFill/{DRAWING_NS}srgbClr")
            yield [get_direct_font(run.font, None if color is None else color.get("val"))]

    def _iter_resolved_candidates(self, slide: Any, styles: SlideStyleResolver) -> Candidates:
        for shape in slide.element.iter("{*}sp", f"{DRAWING_NS}tc"):
            for paragraph in (
                shape.iter(f"{DRAWING_NS}p") if _contains_text(extract_shape_text(shape), self.text) else ()
            ):
                runs = paragraph.findall(f"{DRAWING_NS}r")
                for span in find_run_spans([run.findtext(f"{DRAWING_NS}t") or "" for run in runs], self.run_text):
                    yield [styles.resolve_font(runs[index], shape) for index in span]


class TypographyRule(CheckRule):
    """For each entry of `matches`, some of the selected text has the expected formatting."""

    conclusive_status: ClassVar[ConclusiveStatus] = "pass"
    file: ConfinedPath
    matches: Sequence[WordFontMatch | ParagraphMatch | SlideTextMatch]

    def evaluate(self, context: CheckContext) -> str:
        document = self._open_document(context)
        for match in self.matches:
            with context.attribute_read_errors(self.file, is_source=False), translate_parse_errors("document"):
                match.require_match(match.iter_candidates(document, context.published), context.published)
        return f"The formatting is as expected at {'; '.join(match.describe_selector() for match in self.matches)}."

    def list_target_paths(self) -> list[str]:
        return [self.file]

    def _open_document(self, context: CheckContext) -> Any:
        if isinstance(self, SlideTextStyleRule):
            return context.open_file(self.file, open_deck)
        if context.published:
            return context.open_file(self.file, open_word_document)
        document = context.open_file(self.file, open_printed_document).document
        if document.element.body.find(f"*[@{UNKNOWN_FORMAT}]") is not None:
            message = f"{self.file}: the formatting of merged-in HTML or RTF cannot be read."
            context.unread_parts.append(UnsupportedFormatError(message))
        return document


class WordFontStyleRule(TypographyRule):
    """Runs of a Word document have given fonts."""

    matches: list[WordFontMatch]


class WordParagraphFormatRule(TypographyRule):
    """Paragraphs of a Word document have given styles, alignment, indents and spacing."""

    matches: list[ParagraphMatch]


class SlideTextStyleRule(TypographyRule):
    """Text on slides has given fonts."""

    matches: list[SlideTextMatch]


def _contains_text(text: str, search_text: str | None) -> bool:
    return normalize_typography(search_text or "") in normalize_typography(text)


def _select_by_position(items: list[T], number: int | None, index: int | None) -> list[T]:
    position = index if number is None else number - 1
    return items if position is None else items[position : position + 1] if position >= 0 else []


def _get_direct_paragraph_format(paragraph: Any) -> Formatting:
    direct = paragraph.paragraph_format
    names = ("left_indent", "right_indent", "first_line_indent", "space_before", "space_after")
    return {
        **{f"{name}_pt": getattr(getattr(direct, name), "pt", None) for name in names},
        "style_name": paragraph.style.name,
        "alignment": getattr(paragraph.alignment, "name", None),
        "line_spacing": direct.line_spacing and float(direct.line_spacing),
    }
