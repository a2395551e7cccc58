"""Detects texts that repeat an earlier text, exactly or nearly."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from rensa import RMinHash, RMinHashLSH

from refuto.harness.transcripts.disk_list import DiskList

MAX_SIMILARITY = 0.8
# Two texts with a similarity of 0.8 share one of 24 bands of 6 values with a probability of 99.9%.
_PERMUTATION_COUNT, _BAND_COUNT = 144, 24
_MAX_COMPARISONS = 8
_MAX_ESTIMATES = 256
"""With `_MAX_COMPARISONS`, it bounds the work for each text in a corpus that was generated from one template."""
_CJK_CHARACTERS = "\u2e80-\u9fff\uac00-\ud7af"
_WORD_PATTERN = re.compile(rf"[{_CJK_CHARACTERS}]|[^\W{_CJK_CHARACTERS}]+")


@dataclass(frozen=True)
class Duplicate:
    """The earlier text that a text repeats."""

    name: str
    similarity: float


def split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case. Each CJK character is a word."""
    return _WORD_PATTERN.findall(text.casefold())


class DuplicateIndex:
    """Compares texts by their hash, and by the Jaccard similarity of their sets of word pairs.

    MinHash only proposes similar texts, whose similarity is then computed exactly. The caller must `close` the index.
    """

    def __init__(self) -> None:
        self._index_by_hash: dict[bytes, int] = {}
        self._similar_texts = RMinHashLSH(MAX_SIMILARITY, _PERMUTATION_COUNT, _BAND_COUNT)
        self._minhashes: list[RMinHash] = []
        self._entries = DiskList[tuple[str, set[str]]]()

    def add_unless_duplicate(self, name: str, text: str) -> Duplicate | None:
        """Return the text that `text` repeats. If there is none, add `text` under `name`."""
        words = split_words(text)
        content_hash = hashlib.blake2b(" ".join(words).encode(), digest_size=16).digest()
        if content_hash in self._index_by_hash:
            return Duplicate(self._entries[self._index_by_hash[content_hash]][0], 1)
        shingles = {f"{first} {second}" for first, second in pairwise(["", *words])}
        minhash = RMinHash(_PERMUTATION_COUNT, 0)
        minhash.update(shingles)
        proposed_indices = sorted(self._similar_texts.query(minhash))[-_MAX_ESTIMATES:]
        estimates = Counter({index: minhash.jaccard(self._minhashes[index]) for index in proposed_indices})
        for index, _ in estimates.most_common(_MAX_COMPARISONS):
            other_name, other_shingles = self._entries[index]
            if (similarity := len(shingles & other_shingles) / len(shingles | other_shingles)) > MAX_SIMILARITY:
                return Duplicate(other_name, similarity)
        self._index_by_hash[content_hash] = len(self._entries)
        self._similar_texts.insert(len(self._entries), minhash)
        self._minhashes.append(minhash)
        self._entries.append((name, shingles))
        return None

    def close(self) -> None:
        self._entries.close()
