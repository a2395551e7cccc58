import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refuto.utilities.path_containment import is_contained_relative_path, is_symlink_to_ancestor, resolves_inside


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("containment") / "root"
    (root / "child").mkdir(parents=True)
    root.with_name("root-sibling").mkdir()
    root.with_name("alias").symlink_to("root")
    for name, target in {"internal": "child", "external": "../root-sibling", "child/up": "..", "loop": "loop"}.items():
        (root / name).symlink_to(target)
    return root


@given(st.lists(st.sampled_from(["a", ".", "..", "/", "\\", "\0"]), max_size=8).map("".join))
def test_accepted_relative_path_stays_inside_base(path):
    if is_contained_relative_path(path):
        assert "\0" not in path
        assert f"{posixpath.normpath(posixpath.join('/base', path.replace(chr(92), '/')))}/".startswith("/base/")


@pytest.mark.parametrize("path", ["a", "a/b", "a\\b", "./a", "..a", "a..", "."])
def test_plain_relative_path_is_accepted(path):
    assert is_contained_relative_path(path)


@given(st.lists(st.sampled_from(["child", "internal", "external", "up", "..", "root", "missing"]), max_size=5))
def test_resolves_inside_agrees_with_resolved_parents(root, components):
    path = root.joinpath(*components)
    expected = root.resolve() in (path.resolve(), *path.resolve().parents)
    assert resolves_inside(path, root) == expected
    assert resolves_inside(path, root.with_name("alias")) == expected


@pytest.mark.parametrize(("name", "expected"), [("external", False), ("a\0b", False), ("loop", True), (".", True)])
def test_resolves_inside_handles_edge_cases(root, name, expected):
    assert resolves_inside(root / name, root) == expected


def test_only_symlink_to_ancestor_is_detected(root):
    names = ["child", "internal", "external", "child/up", "loop"]
    assert [name for name in names if is_symlink_to_ancestor(root / name)] == ["child/up"]
