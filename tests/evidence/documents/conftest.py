import pytest

from refuto.evidence.documents.document_reader import DocumentReader
from tests.support.document_builders import resources

__all__ = ["resources"]


@pytest.fixture
def read(resources):
    return DocumentReader(resources, supports_audio=True).read_document
