import socket

import pytest
from s3fs import S3FileSystem

from refuto.archive.blob_store import BlobStore
from refuto.errors import ArchiveError, InputError


@pytest.fixture(params=["directory", "url"])
def blobs(request, tmp_path):
    return BlobStore(tmp_path / "blobs" if request.param == "directory" else f"memory://{tmp_path.name}")


def test_restore_tree_preserves_content_modes_and_empty_directories(blobs, tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    (source / "empty").mkdir(parents=True)
    (source / "a [1]*.sh").write_bytes(b"\x00run")
    (source / "a [1]*.sh").chmod(0o700)
    (source / "茶.txt").write_text("tea")
    tree = blobs.put_tree(source)
    blobs.restore_tree(tree, copy)
    assert (copy / "empty").is_dir()
    assert (copy / "a [1]*.sh").read_bytes() == b"\x00run"
    assert blobs.put_tree(copy) == tree


def test_put_tree_with_paths_stores_only_those_paths(blobs, tmp_path):
    for name in ("task/baseline/index.html", "task/submissions/answer.html"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    blobs.restore_tree(blobs.put_tree(tmp_path / "task", ["baseline"]), tmp_path / "copy")
    assert [path.name for path in (tmp_path / "copy").iterdir()] == ["baseline"]


def test_put_tree_skips_symlink_cycle_and_rejects_external_symlink(blobs, tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/loop").symlink_to(".")
    assert blobs.get_bytes(blobs.put_tree(tmp_path / "task")) == b"{}"
    (tmp_path / "secret").write_text("key")
    (tmp_path / "task/link").symlink_to("../secret")
    with pytest.raises(InputError, match="resolves outside"):
        blobs.put_tree(tmp_path / "task")


def test_reading_corrupted_blob_raises_archive_error(tmp_path):
    blobs = BlobStore(tmp_path / "blobs")
    (tmp_path / "source").mkdir()
    (tmp_path / "source/file").write_bytes(b"true")
    tree, sha256 = blobs.put_tree(tmp_path / "source"), blobs.put_bytes(b"true")
    (tmp_path / "blobs" / sha256[:2] / sha256[2:]).write_bytes(b"false")
    with pytest.raises(ArchiveError, match="does not match"):
        blobs.get_bytes(sha256)
    with pytest.raises(ArchiveError, match="does not match"):
        blobs.restore_tree(tree, tmp_path / "copy")


@pytest.mark.slow
def test_unreachable_s3_endpoint_raises_archive_error(monkeypatch):
    with socket.socket() as closed_socket:  # Bound but not listening, so connections are refused.
        closed_socket.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        variables = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "x", "SECRET_ACCESS_KEY": "x", "MAX_ATTEMPTS": "1"}
        for name, value in variables.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        S3FileSystem.clear_instance_cache()
        blobs = BlobStore("s3://evidence/refuto")
        S3FileSystem.clear_instance_cache()
        for operation in (lambda: blobs.put_bytes(b"text"), lambda: blobs.get_bytes("0" * 64)):
            with pytest.raises(ArchiveError, match=endpoint):
                operation()
