"""Tests of the published vectors, unscored checks, path confinement and the command line."""

import json

import pytest

from tests.support.check_statuses import ERROR, FAIL, PASS, UNSUPPORTED
from tests.support.cli_runner import run_cli
from tests.support.document_builders import (
    make_image_bytes,
    make_workbook,
    save_document,
    write_file,
)


@pytest.mark.slow
def test_check_command_matches_published_vectors_and_default_differs_only_on_quirks(shared_directory, tmp_path):
    directory = shared_directory / "formats/dumate-checks"
    expected = json.loads((directory / "expected.json").read_text())
    command = ("check", directory / "checks.yaml", "--root", directory)
    published, default = (
        json.loads(run_cli(*command, *flag, cwd=tmp_path).stdout) for flag in (["--as-published"], [])
    )
    for key in ("total", "passed", "complete_pass", "partial_pass", "partial_pass_weighted"):
        assert published[key] == expected[key]
    for vector, published_check, default_check in zip(
        expected["checks"], published["checks"], default["checks"], strict=True
    ):
        quirk = vector.pop("quirk", False)
        assert {key: published_check[key] for key in vector} == vector
        assert (default_check["passed"] != vector["passed"], default_check["differs"], published_check["differs"]) == (
            quirk,
        ) * 3
        assert default_check["detail"]


async def test_check_does_not_pass_for_path_or_symlink_outside_root(check_runner, tmp_path, tmp_path_factory):
    secret = write_file(tmp_path_factory.mktemp("outside") / "secret.txt", "hunter2")
    (tmp_path / "link.txt").symlink_to(secret)
    (tmp_path / "directory").symlink_to(secret.parent)
    for path in ("link.txt", "directory/secret.txt", str(secret), f"../{secret.parent.name}/secret.txt"):
        assert not (await check_runner("contain", file=path, keywords=["hunter2"])).passed
        assert not (await check_runner("file_exist", file=path)).passed


@pytest.mark.office
async def test_partly_read_file_decides_only_outcomes_that_rest_on_read_content(check_runner, tmp_path):
    for name in ("a.xlsx", "expected.xlsx"):
        save_document(make_workbook(["present", "=_xlfn.NEXTYEARS(1)"]), tmp_path / name)
    for check_type, args, expected in [
        ("contain", {"file": "a.xlsx", "keywords": ["present"]}, (PASS, None)),
        ("contain", {"file": "a.xlsx", "keywords": ["absent"]}, (ERROR, "content_unavailable")),
        ("not_contain", {"file": "a.xlsx", "keywords": ["present"]}, (FAIL, None)),
        ("not_contain", {"file": "a.xlsx", "keywords": ["absent"]}, (ERROR, "content_unavailable")),
        ("exact_match", {"result_file": "a.xlsx", "expected_file": "expected.xlsx"}, (ERROR, "content_unavailable")),
    ]:
        result = await check_runner(check_type, **args)
        assert (result.status, result.error_code) == expected, (check_type, args)


@pytest.mark.slow
def test_check_command_withholds_scores_if_a_check_is_unscored(tmp_path):
    write_file(tmp_path / "a.png", make_image_bytes())
    checks = [{"type": "file_exist", "path": "a.png"}, {"type": "contain", "path": "a.png", "args": {"keywords": [1]}}]
    write_file(tmp_path / "checks.yaml", json.dumps({"checks": checks}))
    default, published = (
        json.loads(run_cli("check", "checks.yaml", *flag, cwd=tmp_path).stdout) for flag in ([], ["--as-published"])
    )
    assert [default[key] for key in ("complete_pass", "partial_pass", "passed", "unscored")] == [None, None, 1, 1]
    assert (published["partial_pass"], "unscored" in published) == (0.5, False)


@pytest.mark.slow
def test_check_command_reports_malformed_check_and_runs_remaining_checks(tmp_path):
    write_file(
        tmp_path / "checks.yaml", "checks:\n  - {type: file_exist, path: checks.yaml}\n  - {type: contian, path: a}\n"
    )
    process = run_cli("check", "checks.yaml", "--root", ".", cwd=tmp_path, status=2)
    assert "checks.yaml:3" in process.stderr
    assert "Did you mean 'contain'?" in process.stderr
    assert [check["status"] for check in json.loads(process.stdout)["checks"]] == [PASS, UNSUPPORTED]
