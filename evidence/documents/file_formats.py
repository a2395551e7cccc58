"""Maps file name suffixes to format families."""

from pathlib import PurePath

_SUFFIXES_BY_FAMILY = {
    "docx": "docx docm dotx doc odt rtf wps",
    "pptx": "pptx pptm potx ppsx ppt pps odp",
    "xlsx": "xlsx xlsm xltx xltm xls ods",
    "pdf": "pdf",
    "image": "png jpg jpeg gif webp bmp tif tiff ico avif",
    "svg": "svg",
    "html": "html htm",
    "audio": "mp3 wav m4a flac aac ogg oga opus aiff wma amr",
    "video": "mp4 m4v mov webm mkv avi wmv flv mpg mpeg",
    "archive": "zip tar tgz",
    "data": "parquet sqlite sqlite3 db",
    "mail": "eml",
    "text": "txt md markdown csv tsv json jsonl yaml yml toml xml ini cfg log ics tex rst srt vtt",
    "code": "css py js jsx ts tsx java go rs c h cpp cs rb php kt swift r lua sh bat ps1 sql ipynb",
}
FAMILY_BY_SUFFIX = {suffix: family for family, suffixes in _SUFFIXES_BY_FAMILY.items() for suffix in suffixes.split()}
"""The family, which selects the reader. An office family is named after the format its members are converted to."""

OOXML_SUFFIXES = frozenset({"docx", "pptx", "xlsx", "xlsm", "xltx", "xltm"})
"""The office formats that are read without converting them first."""


def get_suffix(name: str | PurePath) -> str:
    """Return the lowercase suffix of `name` without the dot, with `tgz` for `.tar.gz`."""
    path = PurePath(str(name).lower())
    return "tgz" if path.name.endswith(".tar.gz") else path.suffix[1:]
