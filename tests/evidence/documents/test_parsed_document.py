from hypothesis import given
from hypothesis import strategies as st

from refuto.evidence.documents.parsed_document import CHUNK_CHARS, group_lines


@given(st.lists(st.integers(0, 3 * CHUNK_CHARS), max_size=8))
def test_group_lines_preserves_all_text_within_chunk_size(lengths):
    lines = [(number, chr(97 + number) * length) for number, length in enumerate(lengths)]
    texts = [text for _, _, text in group_lines(lines)]
    assert "".join(texts).replace("\n", "") == "".join(line for _, line in lines)
    assert all(len(text) <= CHUNK_CHARS + len(lengths) for text in texts)
