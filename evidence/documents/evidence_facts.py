"""The stored facts of a document's evidence."""

from pydantic import Field

from refuto.evidence.documents.parsed_document import DocumentDefect
from refuto.schema.facts import Facts


class ContentsFacts(Facts):
    """Facts of `contents` evidence, which lists a document's chunks."""

    text_kind: str = Field(alias="role")
    """The evidence kind of the document's text chunks: `text`, `reference` or `attachment`."""


class ChunkFacts(Facts):
    """Facts of one text, image or audio chunk of a document."""

    contents_id: str = Field(alias="file")
    """The id of the document's `contents` evidence."""
    chunk_number: int = Field(alias="part")
    """The chunk's position in the document, starting at 1."""


class ChunkDefectFacts(ChunkFacts):
    """Facts of a text chunk that has defects. A separate model, so that listing chunks does not validate them."""

    defects: tuple[DocumentDefect, ...] = Field(alias="marks")
