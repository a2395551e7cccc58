import subprocess
import sys

import pytest

import refuto

HEAVY = {"anthropic", "openai", "google", "playwright", "langgraph", "sqlalchemy", "fastapi", "dbos", "scipy", "av"}
FOLDERS = {"attribution", "audit", "evidence", "harness", "judge", "refuter", "rubrics", "service"}


def loaded_by(code):
    done = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], capture_output=True, text=True, check=True
    )
    return {name.partition(".")[0] for name in done.stdout.splitlines()[-1].split()}


def test_the_exported_names():
    assert refuto.__all__ == ["Client", "Judging", "RefutoError", "ServiceError", "Submission"]
    assert [getattr(refuto, name).__name__ for name in refuto.__all__] == refuto.__all__
    with pytest.raises(AttributeError):
        refuto.Engine  # noqa: B018


def test_importing_loads_nothing_heavy_and_no_other_folder():
    assert not loaded_by("from refuto import *") & (HEAVY | FOLDERS)


def test_help_loads_nothing_heavy():
    assert (
        not loaded_by("from refuto.service.cli import build_app; build_app()(['--help'], standalone_mode=False)")
        & HEAVY
    )
