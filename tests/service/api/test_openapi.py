"""Fuzzes every operation of the OpenAPI schema with Schemathesis."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.open_ended_task import make_output_files
from tests.support.postgres_cluster import start_postgres

pytestmark = pytest.mark.service

CONFIG_TEMPLATE = """
[parameters]
wait = 0
{known_ids}
"""


@pytest.fixture(scope="module")
def service(start_service, private_temporary_directory):
    """A service on PostgreSQL, which rejects null characters and large integers that SQLite accepts."""
    with start_postgres() as url, start_service(database_url=url) as service:
        yield service


@pytest.mark.parametrize("with_real_ids", [False, True])
def test_fuzzed_requests_cause_no_server_error(service, tmp_path, with_real_ids):
    client = service.create_client("admin")
    batch = client.submit_batch("asking", [make_output_files("DOUBT")])
    run = client.wait(batch.runs[0])
    known_ids = f'run_id = "{run.id}"\nbatch_id = "{batch.id}"\nitem_id = 1\n"body.task" = "asking"'
    (tmp_path / "schemathesis.toml").write_text(CONFIG_TEMPLATE.format(known_ids=known_ids if with_real_ids else ""))
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance,status_code_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {service.get_token('admin')}", "--checks", checks]
    command += ["--phases", "fuzzing", "--max-examples", "15", "--seed", "1", "--suppress-health-check", "all"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr + service.output
    assert "Traceback" not in service.output


def test_renamed_route_handlers_keep_released_operation_ids(service):
    paths = service.create_http_client().get("/openapi.json").json()["paths"]
    assert paths["/healthz"]["get"]["operationId"] == "health_healthz_get"
    assert paths["/metrics"]["get"]["operationId"] == "metrics_metrics_get"
    assert paths["/v1/review/next"]["post"]["operationId"] == "take_next_item_v1_review_next_post"
