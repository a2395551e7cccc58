import io
import os
import stat
import tarfile
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.errors import SubmissionError
from refuto.evidence.submission_unpacker import unpack_submission
from tests.support.file_trees import read_tree, write_tree

APP_FILES = {"index.html": b"page", "src/ü.js": b"code"}


def write_zip(directory, files, links=()):
    with zipfile.ZipFile(directory / "app.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, target in dict(links).items():
            info = zipfile.ZipInfo(name)
            info.external_attr = stat.S_IFLNK << 16
            archive.writestr(info, target)
        for name, data in files.items():
            archive.writestr(name, data)
    return directory / "app.ZIP"


def write_tar(directory, files, links=()):
    with tarfile.open(directory / "app.tar.gz", "w:gz") as archive:
        for name, target in dict(links).items():
            info = tarfile.TarInfo(name)
            info.type, info.linkname = tarfile.SYMTYPE, target
            archive.addfile(info)
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return directory / "app.tar.gz"


def write_directory(directory, files, links=()):
    write_tree(directory / "app", files)
    for name, target in dict(links).items():
        (directory / "app" / name).symlink_to(target)
    return directory / "app"


parametrize_all_formats = pytest.mark.parametrize("write_submission", [write_directory, write_zip, write_tar])
parametrize_archive_formats = pytest.mark.parametrize("write_submission", [write_zip, write_tar])


@parametrize_all_formats
@pytest.mark.parametrize("wrapper_prefix", ["", "my app/", "a/b/"])
def test_wrapper_directories_and_ignored_names_are_removed(tmp_path, write_submission, wrapper_prefix):
    files = {
        wrapper_prefix + name: data
        for name, data in {**APP_FILES, "node_modules/x/a.js": b"", ".git/HEAD": b""}.items()
    }
    submission_path = write_submission(tmp_path, {**files, "__MACOSX/._a": b"", ".DS_Store": b""})
    assert read_tree(unpack_submission(submission_path, tmp_path / "out")) == APP_FILES
    assert unpack_submission(submission_path, tmp_path / "kept", unwrap=False) == tmp_path / "kept"


def test_windows_separators_and_unflagged_utf8_names_are_normalized(tmp_path):
    submission_path = write_zip(tmp_path, {"app\\": b"", "app\\index.html": b"page", "app\\src\\uu.js": b"code"})
    submission_path.write_bytes(submission_path.read_bytes().replace(b"uu.js", "ü.js".encode()))
    assert read_tree(unpack_submission(submission_path, tmp_path / "out")) == APP_FILES


def test_single_docx_file_is_copied_without_unzipping(tmp_path):
    document = write_zip(tmp_path, APP_FILES).rename(tmp_path / "report.docx")
    assert read_tree(unpack_submission(document, tmp_path / "out")) == {"report.docx": document.read_bytes()}


@parametrize_all_formats
def test_internal_links_become_copies_and_other_links_are_dropped(tmp_path, write_submission):
    (tmp_path / "secret").write_text("secret-value")
    links = {"two": "one", "one": "index.html", "lib": "src", "abs": str(tmp_path / "secret"), "up": "../secret"}
    root = unpack_submission(
        write_submission(tmp_path, APP_FILES, {**links, "loop": "loop", "src/top": ".."}), tmp_path / "out"
    )
    assert read_tree(root) == {**APP_FILES, "one": b"page", "two": b"page", "lib/ü.js": b"code"}
    assert not any(path.is_symlink() for path in root.rglob("*"))


@parametrize_archive_formats
@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "C:\\out.txt"])
def test_entry_path_outside_destination_is_rejected(tmp_path, write_submission, name):
    with pytest.raises(SubmissionError, match="outside"):
        unpack_submission(write_submission(tmp_path, {name: b"x"}), tmp_path / "deep/out")


@settings(max_examples=60)
@given(data=st.data())
@pytest.mark.slow
def test_unpacking_never_reads_or_writes_outside_destination(tmp_path_factory, data):
    paths = st.lists(st.sampled_from(["a", "b", "..", ".", "secret"]), min_size=1, max_size=3).map("/".join)
    files, links = data.draw(st.dictionaries(paths, st.just(b"x"))), data.draw(st.dictionaries(paths, paths))
    parent_directory = write_tree(tmp_path_factory.mktemp("outer"), {"x/y/secret": "secret-value"})
    with suppress(SubmissionError):
        unpack_submission(write_tar(tmp_path_factory.mktemp("packed"), files, links), parent_directory / "x/y/out")
    contents = read_tree(parent_directory)
    assert contents.pop("x/y/secret") == b"secret-value"
    assert all(name.startswith("x/y/out/") and content == b"x" for name, content in contents.items())


@parametrize_all_formats
@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"big": bytes(1 << 21)}, "1 MB"),
        (dict.fromkeys("abcd", b""), "3 files"),
        ({"a/" * 70 + "a": b""}, "files|deep"),
    ],
)
def test_submission_over_limit_raises_submission_error(
    tmp_path, monkeypatch, write_submission, files, expected_message
):
    monkeypatch.setenv("REFUTO_MAX_SUBMISSION_MB", "1")
    monkeypatch.setenv("REFUTO_MAX_SUBMISSION_FILES", "3")
    with pytest.raises(SubmissionError, match=expected_message):
        unpack_submission(write_submission(tmp_path, files), tmp_path / "out")


@parametrize_archive_formats
def test_truncated_or_missing_archive_raises_submission_error(tmp_path, write_submission):
    submission_path = write_submission(tmp_path, {"a": os.urandom(50_000)})
    submission_path.write_bytes(submission_path.read_bytes()[:20_000])
    with pytest.raises(SubmissionError, match="cannot be unpacked"):
        unpack_submission(submission_path, tmp_path / "out")
    with pytest.raises(SubmissionError, match="does not exist"):
        unpack_submission(tmp_path / "nothing.zip", tmp_path / "out")


def test_fifos_and_virtual_environments_are_excluded(tmp_path):
    directory = write_directory(tmp_path, {**APP_FILES, "env/pyvenv.cfg": b""})
    os.mkfifo(directory / "pipe")
    assert read_tree(unpack_submission(directory, tmp_path / "out")) == APP_FILES
