"""Flaws that the readers marked: hidden text, text that runs off the page, and formulas that fail or do not agree."""

from functools import partial

from refuto.evidence.documents.parsed_document import DefectKind
from refuto.refuter.documents.probe_interface import DocumentProbe, DocumentProbeInput, create_lead, truncate_leads
from refuto.schema.verdicts import Finding

_PAGED_FAMILIES = ("docx", "pptx", "pdf")
_CALCULATION_PATTERN = r"formula|calculat|comput|error|correct|accura|total|公式|计算|错误|准确|正确"


def _find_defects(
    defect_kind: DefectKind, finding_kind: str, families: tuple[str, ...], probe_input: DocumentProbeInput
) -> list[Finding] | None:
    defects = [(item, defect) for item, defect in probe_input.artifact.iter_defects() if defect.kind == defect_kind]
    if not defects and probe_input.file_family not in families:
        return None
    return truncate_leads(
        [
            create_lead(finding_kind, f"{defect.why}: {defect.words} ({item.title}).", (item, str(defect)))
            for item, defect in defects
        ]
    )


PROBES = (
    # Hidden words may be what any criterion's credit rests on.
    DocumentProbe(
        "Text hidden from the reader", "", partial(_find_defects, "hidden", "hidden_text", (*_PAGED_FAMILIES, "xlsx"))
    ),
    DocumentProbe(
        "Text that runs off a slide or page",
        r"layout|overflow|\bfit|legib|readab|visual|design|format|present|polish|布局|排版|溢出|美观|可读|版式",
        partial(_find_defects, "off_page", "overflow", _PAGED_FAMILIES),
    ),
    DocumentProbe(
        "Formula errors", _CALCULATION_PATTERN, partial(_find_defects, "formula_error", "formula_error", ("xlsx",))
    ),
    DocumentProbe(
        "Stored values that change on recalculating",
        _CALCULATION_PATTERN,
        partial(_find_defects, "stale_value", "formula_error", ("xlsx",)),
    ),
)
