import random
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.evidence.submission_diff import diff_directories
from tests.support.file_trees import write_tree


def diff_trees(directory, before, after):
    return diff_directories(write_tree(directory / "before", before), write_tree(directory / "after", after))


def test_diff_reports_status_unified_diff_and_changed_lines(tmp_path):
    before = {"a.js": "1\n2\n3\n", "gone.js": "x\n", "same.js": "s", "logo.png": b"\0a"}
    changes = diff_trees(
        tmp_path, before, {"a.js": "1\ntwo\n3\n4\n", "new.js": "n", "same.js": "s", "logo.png": b"\0b"}
    )
    assert [(change.path, change.status, change.changed_lines) for change in changes] == [
        ("a.js", "modified", (2, 4)),
        ("gone.js", "removed", ()),
        ("logo.png", "modified", ()),
        ("new.js", "added", (1,)),
    ]
    assert changes[0].diff == "--- a/a.js\n+++ b/a.js\n@@ -1,3 +1,4 @@\n 1\n-2\n+two\n 3\n+4\n"
    assert {change.status for change in diff_directories(None, tmp_path / "after")} == {"added"}


def test_line_endings_and_byte_order_mark_are_ignored(tmp_path):
    changes = diff_trees(tmp_path, {"a": "1\n2\n", "b": "1\n2\n"}, {"a": "\ufeff1\r\n2", "b": "1\r\n3\r\n"})
    assert [(change.path, change.changed_lines) for change in changes] == [("b", (2,))]


def test_change_in_non_utf8_text_is_detected(tmp_path):
    assert diff_trees(tmp_path, {"a": "你".encode("gbk")}, {"a": "好".encode("gbk")})[0].changed_lines == (1,)


@pytest.mark.slow
def test_small_edit_of_large_repetitive_file_yields_minimal_diff(tmp_path):
    lines = [f"{index % 7}\n" for index in range(200_000)]
    edited = [*lines[:10], "new\n", *lines[10:-10], "newer\n", *lines[-10:]]
    assert diff_trees(tmp_path, {"a": "".join(lines)}, {"a": "".join(edited)})[0].changed_lines == (11, 199_992)


@settings(max_examples=40)
@given(seed=st.integers(), line_count=st.sampled_from([3, 30, 400]), distinct_line_count=st.sampled_from([2, 20, 2000]))
@pytest.mark.slow
def test_applying_diff_to_baseline_yields_submission(tmp_path_factory, seed, line_count, distinct_line_count):
    rng, directory = random.Random(seed), tmp_path_factory.mktemp("diff")
    old = [f"{rng.randrange(distinct_line_count)}\n" for _ in range(line_count)]
    new = [
        f"{rng.randrange(distinct_line_count)}\n" if rng.random() < 0.2 else line for line in old if rng.random() < 0.9
    ]
    for change in diff_trees(directory, {"a": "".join(old)}, {"a": "".join(new)}):
        subprocess.run(["git", "apply"], input=change.diff, text=True, cwd=directory / "before", check=True)
    assert (directory / "before/a").read_text() == "".join(new)
