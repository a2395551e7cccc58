"""Puts a run's files into its dossier."""

import asyncio
from contextlib import nullcontext
from pathlib import Path

from async_lru import alru_cache

from refuto.errors import TaskError
from refuto.evidence.documents.document_index import ContentBudget, IndexedDocument
from refuto.evidence.documents.document_reader import DocumentReader
from refuto.evidence.documents.parsed_document import ParsedDocument, UnreadableFileError
from refuto.grading.subject import SubjectContext
from refuto.schema.evidence import Evidence

_MAX_CACHED_DOCUMENTS = 128


def create_document_reader(context: SubjectContext) -> DocumentReader:
    options = context.job.options
    models = [*options.models, *filter(None, [options.refuter])]
    cdn_directory = None if options.offline else context.settings.cache_dir / "cdn"
    return DocumentReader(context.resources, all(model.supports_audio for model in models), cdn_directory)


async def index_task_file(path: Path, name: str, context: SubjectContext, kind: str) -> IndexedDocument:
    """File one of the task's own files. It is read once for all the submissions to the task."""
    read_cached = await context.resources.get_or_open(
        ParsedDocument, lambda: nullcontext(alru_cache(_MAX_CACHED_DOCUMENTS)(_read_task_file))
    )
    document = await asyncio.shield(read_cached(create_document_reader(context), path, context.job.task.tree))
    return await asyncio.to_thread(IndexedDocument.index_document, context.evidence_store, name, document, kind)


async def _read_task_file(reader: DocumentReader, path: Path, tree_hash: str) -> ParsedDocument:
    """Read `path`. `tree_hash` is only part of the cache key, so that a new version of the task is read again."""
    return await reader.read_document(path)


async def index_attachment(path: Path, name: str, context: SubjectContext) -> list[Evidence]:
    """File an attachment of the task, and return what a model should see of it first. It proves nothing by itself."""
    try:
        document = await index_task_file(path, name, context, "attachment")
    except UnreadableFileError as error:
        raise TaskError(f"The task's attachment {name} cannot be opened: {error}.") from None
    return document.build_preview(ContentBudget())
