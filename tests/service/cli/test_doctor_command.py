import io

import pytest
from PIL import Image

from refuto.service.cli.dependency_checks import create_model_check
from tests.support.cli_runner import run_cli
from tests.support.limited_model import LimitedModel
from tests.support.model_server import PROVIDERS, ModelServer, ScriptedReply

pytestmark = pytest.mark.slow

COLOR_NAMES = {(255, 255, 0): "yellow", (0, 0, 255): "blue"}


def name_colors(request):
    if not request.images:
        return {"left": "yellow", "right": "blue"}
    image = Image.open(io.BytesIO(request.images[0]))
    return {"left": COLOR_NAMES[image.getpixel((0, 0))], "right": COLOR_NAMES[image.getpixel((image.width - 1, 0))]}


def run_doctor(*arguments, cwd, status):
    return " ".join(run_cli("doctor", *arguments, cwd=cwd, status=status).stdout.split())


def write_failing_program(path, message):
    path.write_text(f"#!/bin/sh\necho '{message}' >&2\nexit 1\n")
    path.chmod(0o755)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_model_check_makes_one_uncached_call_with_schema_and_image(provider):
    with ModelServer(name_colors) as server:
        for call_count in (1, 2):
            status, detail = create_model_check(server.get_model_spec(provider)).run_check()
            assert (status, "It reads images." in detail, len(server.requests)) == ("ok", True, call_count)
    assert set(server.requests[0].schema["properties"]) == {"left", "right"}


@pytest.mark.parametrize(
    ("script", "expected_status", "expected_text"),
    [
        (LimitedModel(name_colors, max_images=0), "ok", "accepts no images"),
        (lambda request: {"left": "black", "right": "white"}, "failed", "max_images: 0"),
        (lambda request: "Yellow and blue.", "failed", "no valid reply"),
        (lambda request: ScriptedReply("Invalid key fake-key-oai", status=401), "failed", "Invalid key [hidden]"),
    ],
)
def test_model_check_reports_cause(script, expected_status, expected_text):
    with ModelServer(script) as server:
        status, detail = create_model_check(server.get_model_spec("openai")).run_check()
    assert status == expected_status and expected_text in detail


@pytest.mark.sandbox
def test_failed_model_sets_exit_status_and_writes_no_store(tmp_path):
    with ModelServer(name_colors) as server:
        assert "ok model" in run_doctor("sandbox", *server.get_cli_args(), cwd=tmp_path, status=0)
        server.script = lambda request: ScriptedReply("No such model.", status=404)
        assert "No such model." in run_doctor("sandbox", *server.get_cli_args(), cwd=tmp_path, status=1)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.browser
@pytest.mark.parametrize(
    ("message", "expected_text"),
    [("libnss3.so: cannot open shared object file", "libnss3.so"), ("No usable sandbox!", "user namespaces")],
)
def test_installed_chromium_that_cannot_start_is_reported(tmp_path, monkeypatch, message, expected_text):
    (tmp_path / "browser").mkdir()
    write_failing_program(tmp_path / "browser/chromium", message)
    monkeypatch.setenv("REFUTO_CHROMIUM", str(tmp_path / "browser/chromium"))
    assert expected_text in run_doctor("chromium", cwd=tmp_path, status=1)


def test_sandbox_that_cannot_create_namespace_is_reported_with_remedy(tmp_path, monkeypatch):
    write_failing_program(tmp_path / "bwrap", "bwrap: setting up uid map: Permission denied")
    monkeypatch.setenv("PATH", str(tmp_path))
    output = run_doctor("sandbox", cwd=tmp_path, status=1)
    assert "setting up uid map" in output and "user namespaces" in output
