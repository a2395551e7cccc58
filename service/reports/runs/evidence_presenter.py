"""A run's evidence, as pages show it."""

import base64
import io
from collections.abc import Callable, Iterable

from refuto.archive.blob_store import BlobStore
from refuto.schema.evidence import Evidence
from refuto.schema.run import Run
from refuto.schema.verdicts import Citation, CriterionResult, Finding, Ruling

MAX_TEXT_CHARACTERS = 20_000
MAX_IMAGE_SIDE_PIXELS = 1024


class EvidencePresenter:
    """What the macros in `run.html` read. With `link`, images are fetched from it; without, they are embedded."""

    def __init__(self, run: Run, blobs: BlobStore, get_url: Callable[[Evidence], str] | None = None) -> None:
        self.run = run
        self.get_url = get_url
        self._blobs = blobs
        self._evidence_by_id = {evidence.id: evidence for evidence in run.evidence}
        self._data_urls: dict[str, str] = {}

    def list_cited(self, citations: Iterable[Citation]) -> list[tuple[Evidence, list[str]]]:
        """Each piece of evidence cited, with its quotes. What does not exist is the auditor's to report."""
        quotes_by_id: dict[str, list[str]] = {}
        for citation in citations:
            quotes_by_id.setdefault(citation.evidence, []).extend(filter(None, [citation.quote]))
        return [
            (self._evidence_by_id[evidence_id], quotes)
            for evidence_id, quotes in quotes_by_id.items()
            if evidence_id in self._evidence_by_id
        ]

    def list_uncited(self, result: CriterionResult) -> list[Evidence]:
        """What else was collected for a criterion, apart from the pictures of other evidence."""
        sources: list[Ruling | Finding] = [*result.rulings, *result.findings, *result.leads]
        cited_ids = {citation.evidence for source in sources for citation in source.citations}
        return [
            item
            for item in self.run.evidence
            if item.criterion == result.id and item.is_text and item.id not in cited_ids
        ]

    def filter_by_kind(self, *kinds: str) -> list[Evidence]:
        return [item for item in self.run.evidence if item.kind in kinds]

    def list_images(self, evidence: Evidence) -> list[Evidence]:
        return (
            [evidence]
            if evidence.is_image
            else [self._evidence_by_id[image_id] for image_id in evidence.pictures if image_id in self._evidence_by_id]
        )

    def read_text(self, evidence: Evidence) -> str:
        text = self._blobs.get_bytes(evidence.sha256).decode(errors="replace")
        if len(text) <= MAX_TEXT_CHARACTERS:
            return text
        truncation_note = (
            f"{len(text) - MAX_TEXT_CHARACTERS:,} more characters: refuto show {self.run.id} --evidence {evidence.id}"
        )
        return f"{text[:MAX_TEXT_CHARACTERS]}\n[{truncation_note}]"

    def get_image_source(self, image: Evidence) -> str:
        """The `src` of an image."""
        if self.get_url:
            return self.get_url(image)
        if image.sha256 not in self._data_urls:
            self._data_urls[image.sha256] = _encode_data_url(self._blobs.get_bytes(image.sha256))
        return self._data_urls[image.sha256]


def _encode_data_url(content: bytes) -> str:
    from PIL import Image

    image, buffer = Image.open(io.BytesIO(content)), io.BytesIO()
    image.thumbnail((MAX_IMAGE_SIDE_PIXELS, MAX_IMAGE_SIDE_PIXELS))
    image.save(buffer, "WEBP", quality=70, method=1)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
