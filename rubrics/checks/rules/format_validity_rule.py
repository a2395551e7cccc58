"""The rule that checks whether a file is valid in its format."""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path

import tomli

from refuto.evidence.documents import audio_video_reader, image_reader, pdf_reader, slide_reader, text_reader
from refuto.evidence.documents.data_table_reader import parse_data_file
from refuto.evidence.documents.file_formats import FAMILY_BY_SUFFIX, OOXML_SUFFIXES, get_suffix
from refuto.evidence.documents.ooxml_package import MAIN_PARTS, has_member, open_package, parse_xml
from refuto.evidence.documents.parsed_document import UnreadableFileError
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.word_blocks import extract_word_blocks
from refuto.evidence.documents.word_document import open_printed_document
from refuto.evidence.documents.workbook_parser import parse_workbook
from refuto.rubrics.checks.path_resolution import ConfinedPath
from refuto.rubrics.checks.rules.calendar_rules import read_calendar
from refuto.rubrics.checks.rules.file_check_interface import (
    CheckContext,
    CheckFailedError,
    CheckRule,
    UnsupportedFormatError,
)

_PUBLISHED_TEXT_SUFFIXES = ("txt", "md", "csv", "tsv", "yaml", "yml", "py", "js", "ts", "java", "html", "htm", "xml")
_IMAGE_FORMAT_ALIASES = {"jpg": "jpeg", "mpo": "jpeg", "tif": "tiff"}
_COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_SIGNATURES = dict.fromkeys(("doc", "xls", "ppt", "pps", "wps"), _COMPOUND_FILE_SIGNATURE) | {"rtf": b"{\\rtf"}


class FormatValidRule(CheckRule):
    """A file can be parsed in the format given by `doc_type` or its suffix."""

    file: ConfinedPath

    def evaluate(self, context: CheckContext) -> str:
        kind = get_doc_type(self, self.file)
        try:
            if context.published:
                _validate_as_published(context.require_file(self.file), kind)
            else:
                _validate_signature(context.require_file(self.file), kind)
                context.open_file(self.file, _validate_format, kind)
        except UnreadableFileError as error:
            reason = str(error).removeprefix(f"{self.file} cannot be opened: ").removesuffix(".")
            raise CheckFailedError(f"{self.file} is not valid {kind}: {reason}.") from None
        return f"{self.file} is valid {kind}."

    def list_target_paths(self) -> list[str]:
        return [self.file]


def get_doc_type(rule: CheckRule, path: str) -> str:
    """Return the rule's `doc_type`, or else the suffix of `path`, in lower case and without a dot."""
    return (rule.doc_type or get_suffix(path)).lower().lstrip(".")


def _validate_signature(path: Path, kind: str) -> None:
    """Check an office file's magic bytes, because LibreOffice opens any text file that has an office suffix."""
    if FAMILY_BY_SUFFIX.get(kind) in OOXML_SUFFIXES:
        with path.open("rb") as file:
            if not file.read(8).startswith(_SIGNATURES.get(kind, b"PK")):
                raise UnreadableFileError("it does not begin as such a file does")


def _validate_format(path: Path, kind: str) -> None:
    family = FAMILY_BY_SUFFIX.get(kind)
    with translate_parse_errors(f"{kind} file"):
        if family == "image":
            actual_format = str(image_reader.open_image(path).format).lower()
            if _IMAGE_FORMAT_ALIASES.get(actual_format, actual_format) != _IMAGE_FORMAT_ALIASES.get(kind, kind):
                raise UnreadableFileError(f"it is a {actual_format} image")
        elif family == "data":
            parse_data_file(path, kind)
        elif opener := _OPENERS.get(kind) or _OPENERS.get(family or ""):
            opener(path)
        else:
            raise UnsupportedFormatError(f"Refuto cannot tell whether a file is valid {kind or 'without a doc_type'}.")


def _read_unicode_text(path: Path) -> str:
    """Read a format whose specification allows only Unicode encodings, so that other software rejects any other."""
    text, data = text_reader.decode_text_file(path), path.read_bytes()
    data.decode(json.detect_encoding(data))
    return text


def _validate_yaml(path: Path) -> None:
    from ruamel.yaml import YAML

    list(YAML(typ="safe", pure=True).parse(_read_unicode_text(path)))


def _validate_zip(path: Path) -> None:
    with zipfile.ZipFile(open_package(path, "zip file")) as archive:
        if corrupt_member := archive.testzip():
            raise UnreadableFileError(f"{corrupt_member} is damaged")


def _validate_tar(path: Path) -> None:
    import tarfile

    with tarfile.open(path) as archive:
        archive.getmembers()


_OPENERS: dict[str, Callable[[Path], object]] = {
    "text": text_reader.decode_text_file,
    "code": text_reader.decode_text_file,
    "html": text_reader.decode_text_file,
    "json": lambda path: json.loads(_read_unicode_text(path)),
    "jsonl": lambda path: [json.loads(line) for line in _read_unicode_text(path).split("\n") if line.strip()],
    "ipynb": lambda path: json.loads(_read_unicode_text(path)),
    "toml": lambda path: tomli.loads(_read_unicode_text(path)),
    "yaml": _validate_yaml,
    "yml": _validate_yaml,
    "xml": lambda path: parse_xml(path.read_bytes()),
    "svg": text_reader.open_svg,
    "ics": read_calendar,
    "mail": text_reader.extract_email_text,
    "zip": _validate_zip,
    "archive": _validate_tar,
    "docx": lambda path: extract_word_blocks(open_printed_document(path)),
    "pptx": lambda path: [slide_reader.extract_slide_blocks(slide) for slide in slide_reader.open_deck(path).slides],
    "xlsx": parse_workbook,
    "pdf": pdf_reader.extract_page_texts,
    "audio": lambda path: audio_video_reader.read_audio(path, required=True),
    "video": audio_video_reader.read_video,
}


def _validate_as_published(path: Path, kind: str) -> None:
    with translate_parse_errors(f"{kind} file"):
        if kind in _PUBLISHED_TEXT_SUFFIXES:
            path.read_text("utf-8")
        elif kind == "json":
            json.loads(path.read_text("utf-8"))
        elif kind == "svg":
            parse_xml(path.read_bytes())
        elif kind == "xlsx":
            import openpyxl

            openpyxl.load_workbook(open_package(path, "workbook"), read_only=True).close()
        elif kind == "zip":
            _validate_zip(path)
        elif not _has_published_signature(path, kind):
            raise UnreadableFileError("the published evaluator does not accept it")


def _has_published_signature(path: Path, kind: str) -> bool:
    if kind in ("docx", "pptx"):
        return has_member(path, MAIN_PARTS[kind])
    if kind == "ics":
        return all(signature in path.read_bytes() for signature in (b"BEGIN:VCALENDAR", b"END:VCALENDAR"))
    return kind == "pdf" and path.read_bytes().startswith(b"%PDF")
