import os
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from refuto.settings import Settings

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")
os.environ["REFUTO_MODELS_LOOPBACK_ONLY"] = "1"
os.environ["REFUTO_MODEL_BACKOFF"] = "0.001"

ROOT = Path(__file__).parent.parent
SLOW_MARKERS = {"browser", "office", "sandbox", "service"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark every test that starts an external program as `slow`, before `-m` selects tests."""
    for item in items:
        if any(marker.name in SLOW_MARKERS for marker in item.iter_markers()):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared_directory():
    """Outside material that is laid beside some checkouts."""
    directory = ROOT.parent / "shared"
    if not directory.is_dir():
        pytest.skip("no shared folder beside the checkout")
    return directory


@pytest.fixture
def settings(tmp_path):
    return Settings(store=tmp_path / "store")
