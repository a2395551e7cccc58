"""Compares the formatting that a check expects with the actual formatting of a file."""

from collections.abc import Iterable, Mapping, Sequence

from refuto.rubrics.checks.rules.file_check_interface import CheckFailedError
from refuto.schema.base_models import InputModel
from refuto.utilities.text_normalization import normalize_typography

Formatting = Mapping[str, object]


class ExpectedFormat(InputModel):
    """Expected formatting, with the selector of the text or cell that must have it. Unset fields are not checked."""

    def describe_selector(self) -> str:
        selectors = {
            key: value for key, value in self.model_dump(exclude_none=True).items() if not _is_formatting_key(key)
        }
        return ", ".join(f"{key} {value!r}" for key, value in selectors.items()) or "any text"

    def list_mismatches(self, actual: Formatting, published: bool) -> list[str]:
        expected = self.model_dump(exclude_none=True)
        return [
            f"{key} is {_format_value(value)}, not {expected[key]}"
            for key, value in actual.items()
            if key in expected and not _matches_expected(key, value, expected[key], published)
        ]

    def require_match(self, candidates: Iterable[Sequence[Formatting]], published: bool) -> None:
        """Require that all text runs of at least one candidate have the expected formatting.

        Raises:
            CheckFailedError: No candidate matches. The message describes the candidate with the fewest mismatches.
        """
        nearest: list[str] | None = None
        for runs in candidates:
            mismatches = list(dict.fromkeys(line for run in runs for line in self.list_mismatches(run, published)))
            if not mismatches:
                return
            nearest = mismatches if nearest is None or len(mismatches) < len(nearest) else nearest
        raise CheckFailedError(
            f"At {self.describe_selector()}: {'; '.join(nearest) if nearest else 'there is no such text'}."
        )


class ExpectedFont(ExpectedFormat):
    """The font properties that Word documents, slides and workbooks have in common."""

    font_name: str | None = None
    font_size_pt: float | None = None
    bold: bool | None = None
    italic: bool | None = None


def find_run_spans(texts: Sequence[str], search_text: str | None) -> list[range]:
    """Return, for each occurrence of `search_text`, the range of indices of the text runs that it spans.

    An editor may split a word across runs. Without `search_text`, each non-blank run is returned as its own range.
    """
    if not search_text:
        return [range(index, index + 1) for index, text in enumerate(texts) if text.strip()]
    texts, search_text = list(map(normalize_typography, texts)), normalize_typography(search_text) or search_text
    run_index_by_offset = [index for index, text in enumerate(texts) for _ in text]
    full_text = "".join(texts)
    starts = [start for start in range(len(full_text)) if full_text.startswith(search_text, start)]
    return [
        range(run_index_by_offset[start], run_index_by_offset[start + len(search_text) - 1] + 1) for start in starts
    ]


def get_direct_font(font: object, color: object) -> Formatting:
    """Return the properties set directly on a python-docx or python-pptx font, as the published evaluator does."""
    name, size, bold, italic, underline = (
        getattr(font, key) for key in ("name", "size", "bold", "italic", "underline")
    )
    sizes = {"font_size_pt": size and size.pt, "color_rgb": color}
    return {"font_name": name, "bold": bold, "italic": italic, "underline": underline, **sizes}


def _is_formatting_key(key: str) -> bool:
    return key not in ("sheet", "row", "col", "text", "run_text") and not key.endswith(("_number", "_index"))


def _format_value(value: object) -> str:
    return "not set" if value is None else " or ".join(map(str, value)) if isinstance(value, list) else str(value)


def _matches_expected(key: str, actual: object, expected: object, published: bool) -> bool:
    if actual is None:
        return False
    if isinstance(actual, list):
        return any(_matches_expected(key, option, expected, published) for option in actual)
    if isinstance(expected, bool):
        return actual is expected
    if isinstance(expected, float):
        return abs(float(str(actual)) - expected) <= (0.01 if key == "line_spacing" else 0.1) + 1e-9
    if key.endswith("_rgb"):
        return str(actual)[-6:].upper() == str(expected)[-6:].upper()
    is_case_sensitive = key == "number_format" or (published and key != "alignment")
    return actual == expected if is_case_sensitive else str(actual).casefold() == str(expected).casefold()
