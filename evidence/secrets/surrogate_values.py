"""Generates the surrogate of a secret: a value of the same length and format that grants no access."""

import hashlib
import re
import string
from collections.abc import Sequence

_VARIANT_COUNT = 256
"""A surrogate depends on only 8 bits of the secret's hash, so it cannot confirm a guess of a weak password."""
_MIN_RECOGNIZED_LENGTH = 6

_PUBLIC_PREFIX_PATTERN = re.compile(
    rb"eyJ[\w-]+\.eyJ[\w-]+\.|[prs]k[-_.](?:(?:live|test|proj|ant)[-_])?|gh[oprsu]_|github_pat_|xox[a-z]-|whsec_|hf_"
    rb"|SG\.|base64:|0x|(?:AKIA|AIza|AC)(?=[\w-]{16})"
)
"""What libraries check before they use a token: the vendor's prefix, or the header and claims of a JWT."""
_REPLACEABLE_PATTERN = re.compile(rb"\\u[0-9A-Fa-f]{4}|\\.|%[0-9A-F]{2}|([A-Za-z0-9\x80-\xff]+)", re.DOTALL)
_RESTRICTED_ALPHABETS = (b"0123456789", b"0123456789abcdef", b"0123456789ABCDEF", b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567")
_MIXED_ALPHABETS = tuple(map(str.encode, (string.ascii_lowercase, string.ascii_uppercase, string.digits)))


def is_surrogate(value: bytes) -> bool:
    """Return whether `value` is a result of `create_surrogate` that is too long to be one by chance."""
    prefix = _PUBLIC_PREFIX_PATTERN.match(value)
    runs = _REPLACEABLE_PATTERN.findall(value, prefix.end() if prefix else 0)
    return sum(map(len, runs)) >= _MIN_RECOGNIZED_LENGTH and create_surrogate(value) == value


def create_surrogate(secret: bytes, keywords: Sequence[bytes] = ()) -> bytes:
    """Return the surrogate of `secret`. Equal secrets have equal surrogates, and a surrogate is its own surrogate.

    Args:
        keywords: Lower-case strings that are kept where `secret` contains them.
    """
    prefix = _PUBLIC_PREFIX_PATTERN.match(secret)
    runs = _REPLACEABLE_PATTERN.finditer(secret, prefix.end() if prefix else 0)
    kept_indices = {
        index
        for keyword in keywords
        for match in re.finditer(re.escape(keyword), secret.lower())
        for index in range(*match.span())
    }
    indices = [index for run in runs for index in range(*run.span(1)) if index not in kept_indices]
    original = bytes(secret[index] for index in indices)
    alphabets = next(
        ([alphabet] for alphabet in _RESTRICTED_ALPHABETS if not original.strip(alphabet)), _MIXED_ALPHABETS
    )

    def generate_characters(variant: int, count: int) -> bytes:
        random_bytes = hashlib.shake_128(bytes([variant])).digest(count)
        return bytes(
            (alphabet := alphabets[position % len(alphabets)])[byte % len(alphabet)]
            for position, byte in enumerate(random_bytes)
        )

    if any(
        original.startswith(generate_characters(variant, 2)) and original == generate_characters(variant, len(indices))
        for variant in range(_VARIANT_COUNT)
    ):
        return secret
    surrogate = bytearray(secret)
    variant = hashlib.sha256(secret).digest()[0]
    for index, character in zip(indices, generate_characters(variant, len(indices)), strict=True):
        surrogate[index] = character
    return bytes(surrogate)
