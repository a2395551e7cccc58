import os
import tarfile

import pytest

from tests.compatibility.model_script import create_reply
from tests.compatibility.released_store import DATA_DIRECTORY
from tests.support.model_server import ModelServer


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    """A copy of the released store and its inputs, as the working directory. No model can be called by default."""
    with tarfile.open(DATA_DIRECTORY / "store-0.1.0.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Python 3.11.0 to 3.11.3 have no filters.
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REFUTO_STORE", str(tmp_path / "store"))
    for name in os.environ.keys() & {"REFUTO_DATABASE_URL", "REFUTO_BLOB_URL", "OPENAI_API_KEY"}:
        monkeypatch.delenv(name)
    return tmp_path


@pytest.fixture
def model_server(project_directory, monkeypatch):
    """The server of every `openai:` model. Stored jobs have no `base_url`, so they follow OPENAI_BASE_URL."""
    with ModelServer(create_reply) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.get_base_url("openai"))
        yield server
