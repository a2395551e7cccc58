"""Turns the bytes of a file that a person or an agent saved into text."""

_MIN_CHARACTERS_PER_INVALID_SEQUENCE = 3
"""Text with this many non-ASCII UTF-8 characters for each invalid sequence is damaged UTF-8, not another encoding."""
_ENCODING_WEIGHTS = {"windows-1252": 2, "iso": 0.1}
"""Prior weights by name prefix. A few accented letters fit several code pages about equally, but Windows-1252 is by far
the most common, and the other ISO code pages are rare unless a file declares them.
"""


def decode_text(data: bytes) -> str | None:
    """Return `data` decoded in its detected encoding, without a byte order mark, or None if it is binary."""
    # chardet takes 0.2 s to load, and reads UTF-8 with one invalid byte as a legacy encoding.
    text, valid_text = data.decode("utf-8-sig", "replace"), data.decode("utf-8-sig", "ignore")
    non_ascii_count = len(valid_text) - len(valid_text.encode("ascii", "ignore"))
    if "\0" not in text and (len(text) - len(valid_text)) * _MIN_CHARACTERS_PER_INVALID_SEQUENCE <= non_ascii_count:
        return text

    import chardet

    candidates = chardet.detect_all(
        data,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,
        max_bytes=len(data),
        prefer_superset=True,
    )
    best = max(candidates, key=lambda item: item["confidence"] * _get_weight(item["encoding"] or ""))
    return data.decode(best["encoding"], "replace") if best["encoding"] else None


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _get_weight(encoding: str) -> float:
    return next((weight for prefix, weight in _ENCODING_WEIGHTS.items() if encoding.lower().startswith(prefix)), 1)
