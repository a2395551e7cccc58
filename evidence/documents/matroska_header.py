"""Reads the size that a Matroska or WebM file declares, which FFmpeg does not expose."""

import io
from typing import BinaryIO

from refuto.evidence.documents.streamed_file import StreamedFile

_EBML_ID = b"\x1a\x45\xdf\xa3"
_SEGMENT_ID = b"\x18\x53\x80\x67"


def is_complete_matroska(source: StreamedFile) -> bool:
    """Return whether `source` is a Matroska file that contains all the bytes that its header declares."""
    with source.open() as file:
        for element_id in (_EBML_ID, _SEGMENT_ID):
            if file.read(4) != element_id or (size := _read_element_size(file)) is None:
                return False
            if file.tell() + size > source.size:
                return False
            file.seek(size, io.SEEK_CUR)
    return True


def _read_element_size(file: BinaryIO) -> int | None:
    """Read a variable-length integer. Return None for the reserved value that means "unknown size"."""
    first_byte = file.read(1)
    byte_count = 9 - int.from_bytes(first_byte).bit_length()
    value_mask = (1 << 7 * byte_count) - 1
    size = int.from_bytes(first_byte + file.read(byte_count - 1)) & value_mask
    return None if size == value_mask else size
