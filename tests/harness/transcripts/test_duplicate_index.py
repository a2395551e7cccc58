"""Tests for detecting duplicate texts."""

import random
from contextlib import closing
from itertools import pairwise

import pytest

from refuto.harness.transcripts.duplicate_index import DuplicateIndex


def find_duplicate(first_text, second_text):
    with closing(DuplicateIndex()) as index:
        assert index.add_unless_duplicate("first", first_text) is None
        return index.add_unless_duplicate("second", second_text)


@pytest.mark.parametrize(
    ("first_text", "second_text", "expected"),
    [
        ("Add a footer.", "add a  FOOTER", True),
        ("Add a footer.", "Add a header.", False),
        (
            "请在页面底部添加一个显示当前年份和公司名称的页脚",
            "请在页面底部添加一个显示当前年份和公司名称的页脚吧",
            True,
        ),
        ("请在页面底部添加一个页脚", "请把销售数据整理成表格", False),
    ],
)
def test_duplicates_ignore_case_and_punctuation_in_any_script(first_text, second_text, expected):
    assert bool(find_duplicate(first_text, second_text)) == expected


def test_threshold_applies_to_the_exact_similarity():
    generator, outcomes = random.Random(0), set()
    for _ in range(100):
        words = [f"w{generator.randrange(10**6)}" for _ in range(60)]
        other_words = [word if generator.random() > 0.055 else "x" + word for word in words]
        first, second = (set(pairwise(["", *items])) for items in (words, other_words))
        is_similar = len(first & second) / len(first | second) > 0.8
        assert bool(find_duplicate(" ".join(words), " ".join(other_words))) == is_similar
        outcomes.add(is_similar)
    assert outcomes == {True, False}
