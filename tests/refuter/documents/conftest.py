from tests.support.document_builders import resources

__all__ = ["resources"]
