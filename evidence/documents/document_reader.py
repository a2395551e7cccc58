"""Selects the reader for a file by its format, and renders the file with LibreOffice or the browser."""

import asyncio
import tempfile
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from refuto.errors import SubmissionError
from refuto.evidence.documents import audio_video_reader, text_reader
from refuto.evidence.documents.data_table_reader import UnknownDatabaseError, list_log_files, read_data_file
from refuto.evidence.documents.file_formats import FAMILY_BY_SUFFIX, OOXML_SUFFIXES, get_suffix
from refuto.evidence.documents.html_svg_reader import read_markup
from refuto.evidence.documents.image_reader import read_image
from refuto.evidence.documents.libreoffice_converter import OfficeProgram, get_converter_pool
from refuto.evidence.documents.ooxml_package import MAIN_PARTS, has_member
from refuto.evidence.documents.parsed_document import (
    MAX_DOCUMENT_BYTES,
    DocumentChunk,
    FileLimitError,
    ParsedDocument,
    UnreadableFileError,
    split_into_chunks,
)
from refuto.evidence.documents.parser_workers import run_in_worker, verify_file_opens
from refuto.evidence.documents.pdf_reader import read_pdf
from refuto.evidence.documents.slide_reader import open_deck, read_deck
from refuto.evidence.documents.speech_transcription import transcribe_document
from refuto.evidence.documents.word_parser import open_with_merged_parts
from refuto.evidence.documents.word_reader import read_word_document
from refuto.evidence.documents.workbook_parser import detect_formulas
from refuto.evidence.documents.workbook_reader import encode_screenshots, read_workbook
from refuto.evidence.file_tree import list_files
from refuto.evidence.submission_unpacker import UnpackLimitError, unpack_submission
from refuto.utilities.resource_registry import ResourceRegistry
from refuto.utilities.text_formatting import format_count

MAX_MEMBERS = 500
"""The number of files read from a directory or archive. Further files are only listed, which the summary states."""

_PROGRAM_BY_FAMILY: dict[str, OfficeProgram] = {"docx": "writer", "pptx": "impress", "xlsx": "calc"}
_READER_BY_FAMILY = {
    "pdf": read_pdf,
    "image": read_image,
    "mail": text_reader.read_email,
    "text": text_reader.read_plain_text,
    "code": text_reader.read_plain_text,
}


@dataclass(frozen=True)
class DocumentReader:
    """Reads a file or directory of any supported format into a `ParsedDocument`."""

    resources: ResourceRegistry
    supports_audio: bool = False
    """Whether to keep audio clips. If False, they are replaced by transcripts."""
    cdn_directory: Path | None = None
    """The cache of the files that web pages fetch from public CDNs. If None, pages are rendered offline."""

    async def read_document(self, path: Path, nested: bool = False) -> ParsedDocument:
        """Read the file or directory at `path`. With `nested`, `path` is a member, and archives are not unpacked.

        Raises:
            UnreadableFileError: The file is corrupt or exceeds a limit.
            JudgingError: The host or the installation failed.
        """
        if path.is_dir():
            return await self._read_directory(path, "A folder")
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise FileLimitError(f"it is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes")
        family = FAMILY_BY_SUFFIX.get(get_suffix(path)) or ("text" if text_reader.looks_like_text(path) else None)
        if family in _READER_BY_FAMILY:
            return await run_in_worker(_READER_BY_FAMILY[family], path)
        if family == "data":
            with suppress(UnknownDatabaseError):
                return await run_in_worker(read_data_file, path, get_suffix(path), list_log_files(path))
        if family in ("html", "svg"):
            return await read_markup(path, self.resources, self.cdn_directory)
        if family in ("audio", "video"):
            return await self._read_media(path, family == "video")
        with tempfile.TemporaryDirectory(prefix="refuto-") as temp_directory:
            if family in _PROGRAM_BY_FAMILY:
                return await self._read_office_file(path, family, Path(temp_directory))
            if family == "archive" and not nested:
                return await self._read_archive(path, Path(temp_directory))
        return ParsedDocument(
            f"A file of {format_count(path.stat().st_size, 'byte')}, which Refuto cannot open.", is_supported=False
        )

    async def ensure_ooxml(self, path: Path, temp_directory: Path) -> Path:
        """Return `path` if its format is in `OOXML_SUFFIXES`, otherwise an OOXML conversion in `temp_directory`."""
        return path if get_suffix(path) in OOXML_SUFFIXES else await self._convert_to_ooxml(path, temp_directory)

    async def prepare_workbook(
        self, path: Path, temp_directory: Path, calculate: bool = True
    ) -> tuple[Path, Path | None]:
        """Return the arguments of `load_workbook` for the workbook at `path`. New files go to `temp_directory`."""
        ooxml_path = await self.ensure_ooxml(path, temp_directory)
        try:
            has_formulas = await run_in_worker(detect_formulas, ooxml_path)
        except UnreadableFileError as error:
            if not await _is_irregular_package(path, error):
                raise
            ooxml_path = await self._convert_to_ooxml(path, temp_directory)
            has_formulas = await run_in_worker(detect_formulas, ooxml_path)
        if not (has_formulas and calculate):
            return ooxml_path, None
        pool = await get_converter_pool(self.resources)
        conversion = await pool.convert_file(ooxml_path, "calc", temp_directory / "calculated.xlsx")
        return ooxml_path, conversion.path if conversion else None

    async def _convert_to_ooxml(self, path: Path, temp_directory: Path) -> Path:
        family = FAMILY_BY_SUFFIX[get_suffix(path)]
        converted_path = temp_directory / f"modern.{family}"
        pool = await get_converter_pool(self.resources)
        if not await pool.convert_file(path, _PROGRAM_BY_FAMILY[family], converted_path):
            raise UnreadableFileError("LibreOffice cannot open it")
        return converted_path

    async def _read_office_file(self, path: Path, family: str, temp_directory: Path) -> ParsedDocument:
        read_file = self._read_workbook if family == "xlsx" else self._read_paginated
        try:
            return await read_file(await self.ensure_ooxml(path, temp_directory), temp_directory)
        except UnreadableFileError as error:
            if not await _is_irregular_package(path, error):
                raise
        document = await read_file(await self._convert_to_ooxml(path, temp_directory), temp_directory)
        return replace(document, summary=f"{document.summary} It is irregular, and was read as LibreOffice opens it.")

    async def _read_workbook(self, path: Path, temp_directory: Path) -> ParsedDocument:
        target = temp_directory / "calculated.xlsx" if await run_in_worker(detect_formulas, path) else None
        pool = await get_converter_pool(self.resources)
        conversion = await pool.convert_file(path, "calc", target, capture_screenshots=True)
        text = await run_in_worker(read_workbook, path, conversion.path if conversion else None)
        if text.rendering_copy:
            copy_path = temp_directory / f"rendering{path.suffix}"
            copy_path.write_bytes(text.rendering_copy)
            conversion = await pool.convert_file(copy_path, "calc", None, capture_screenshots=True)
        if conversion is None:
            return replace(text.to_document({}), summary=f"{text.summary} LibreOffice cannot draw it.")
        return text.to_document(await run_in_worker(encode_screenshots, conversion.screenshots))

    async def _read_paginated(self, path: Path, temp_directory: Path) -> ParsedDocument:
        family = get_suffix(path)
        opener, read_file = (open_with_merged_parts, read_word_document) if family == "docx" else (open_deck, read_deck)
        await run_in_worker(verify_file_opens, opener, path)  # LibreOffice would open a corrupt file as plain text.
        pool = await get_converter_pool(self.resources)
        conversion = await pool.convert_file(path, _PROGRAM_BY_FAMILY[family], temp_directory / "rendering.pdf")
        return await run_in_worker(read_file, path, conversion.path if conversion else None)

    async def _read_media(self, path: Path, is_video: bool) -> ParsedDocument:
        video = (
            await run_in_worker(audio_video_reader.read_video, path)
            if is_video
            else ParsedDocument("A sound recording.")
        )
        audio = await run_in_worker(audio_video_reader.read_audio, path, not is_video)
        document = ParsedDocument(f"{video.summary} {audio.summary}", (*audio.chunks, *video.chunks))
        return document if self.supports_audio else await transcribe_document(document)

    async def _read_archive(self, path: Path, temp_directory: Path) -> ParsedDocument:
        try:
            directory = await asyncio.to_thread(unpack_submission, path, temp_directory, False)
        except SubmissionError as error:
            error_type = FileLimitError if isinstance(error, UnpackLimitError) else UnreadableFileError
            raise error_type(str(error).replace(str(path), "it").removesuffix(".")) from None
        return await self._read_directory(directory, "An archive")

    async def _read_directory(self, directory: Path, noun: str) -> ParsedDocument:
        files = list_files(directory)
        summaries = dict.fromkeys(files, "Not read.")
        chunks: list[DocumentChunk] = []
        for name in list(files)[:MAX_MEMBERS]:
            try:
                member = await self.read_document(files[name], nested=True)
            except FileLimitError as error:
                member = ParsedDocument(f"Not read, by a limit of the judge that is no defect of the file: {error}.")
            except UnreadableFileError as error:
                member = ParsedDocument(f"It cannot be opened: {error}.")
            summaries[name] = member.summary
            chunks += [replace(chunk, location=f"{name}, {chunk.location}") for chunk in member.chunks]
        listing = split_into_chunks(
            "\n".join(f"{name}: {summary}" for name, summary in summaries.items()), "list of files"
        )
        truncation_note = f" Only the first {MAX_MEMBERS} were read." if len(files) > MAX_MEMBERS else ""
        return ParsedDocument(f"{noun} of {format_count(len(files), 'file')}.{truncation_note}", (*listing, *chunks))


async def _is_irregular_package(path: Path, error: UnreadableFileError) -> bool:
    """Return whether to retry `path` through LibreOffice, which opens some files that the Python parsers reject."""
    suffix = get_suffix(path)
    is_package = suffix in OOXML_SUFFIXES and not isinstance(error, FileLimitError) and zipfile.is_zipfile(path)
    return is_package and await run_in_worker(has_member, path, MAIN_PARTS[FAMILY_BY_SUFFIX[suffix]])
