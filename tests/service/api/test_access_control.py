"""Tests for authentication, role checks and redaction."""

import re
import socket

import pytest

from refuto.client import Client, ServiceError
from refuto.errors import InputError, NotFoundError
from refuto.schema.evidence import EvidenceStore
from refuto.service.asgi_app import ROUTERS
from tests.support.chat_logs import write_draft
from tests.support.model_server import ScriptedReply
from tests.support.open_ended_task import SECRET_QUESTION, make_output_files
from tests.support.run_factory import make_run

pytestmark = pytest.mark.service

PROVIDER_API_KEY = "fake-key-of-the-operator"
ALL_ROLES = {"submitter", "reviewer", "admin"}
SUBMITTERS = {"submitter", "admin"}
REVIEWERS = {"reviewer", "admin"}
ADMINS = {"admin"}
PUBLIC = {*ALL_ROLES, None}
ROLES_BY_ROUTE = {
    "GET /healthz": PUBLIC,
    "GET /signin": PUBLIC,
    "GET /metrics": ADMINS,
    "GET /v1/models": ALL_ROLES,
    "POST /v1/session": ALL_ROLES,
    "DELETE /v1/session": ALL_ROLES,
    "GET /v1/tasks": ALL_ROLES,
    "POST /v1/tasks": ADMINS,
    "GET /v1/runs": ALL_ROLES,
    "POST /v1/runs": SUBMITTERS,
    "GET /v1/runs/{run_id}": ALL_ROLES,
    "GET /v1/runs/{run_id}/events": ALL_ROLES,
    "GET /v1/runs/{run_id}/record": ALL_ROLES,
    "GET /v1/runs/{run_id}/evidence/{evidence_id}": ALL_ROLES,
    "GET /v1/runs/{run_id}/report": ALL_ROLES,
    "GET /v1/runs/{run_id}/files": REVIEWERS,
    "GET /v1/runs/{run_id}/task-files": REVIEWERS,
    "POST /v1/runs/{run_id}/cancel": SUBMITTERS,
    "POST /v1/runs/{run_id}/rejudge": SUBMITTERS,
    "POST /v1/runs/{run_id}/appeals": ALL_ROLES,
    "GET /v1/runs/{run_id}/appeals": ALL_ROLES,
    "POST /v1/runs/{run_id}/retry": SUBMITTERS,
    "DELETE /v1/runs/{run_id}": ADMINS,
    "GET /v1/submissions/{submission_id}": ALL_ROLES,
    "DELETE /v1/submissions/{submission_id}": ADMINS,
    "POST /v1/prune": ADMINS,
    "GET /v1/batches": ALL_ROLES,
    "GET /v1/batches/{batch_id}/changes": ALL_ROLES,
    "POST /v1/batches/{batch_id}/retry": SUBMITTERS,
    "POST /v1/batches": SUBMITTERS,
    "GET /v1/batches/{batch_id}": ALL_ROLES,
    "POST /v1/batches/{batch_id}/cancel": SUBMITTERS,
    "POST /v1/batches/{batch_id}/rejudge": SUBMITTERS,
    "GET /v1/review/items": REVIEWERS,
    "POST /v1/review/assignments": ADMINS,
    "GET /v1/review/progress": REVIEWERS,
    "POST /v1/review/next": REVIEWERS,
    "GET /v1/review/items/{item_id}": REVIEWERS,
    "GET /v1/review/items/{item_id}/labels": REVIEWERS,
    "PUT /v1/review/items/{item_id}/lease": REVIEWERS,
    "DELETE /v1/review/items/{item_id}/lease": REVIEWERS,
    "POST /v1/review/items/{item_id}/decision": REVIEWERS,
    "GET /v1/labels": REVIEWERS,
    "POST /v1/labels": ADMINS,
    "GET /": ALL_ROLES,
    "GET /runs": ALL_ROLES,
    "GET /runs/{run_id}": ALL_ROLES,
    "GET /runs/{run_id}/changes": ALL_ROLES,
    "GET /batches": ALL_ROLES,
    "GET /batches/{batch_id}/changes": ALL_ROLES,
    "GET /tasks": ALL_ROLES,
    "GET /submit": SUBMITTERS,
    "GET /compare": REVIEWERS,
    "GET /review": REVIEWERS,
    "GET /review/progress": REVIEWERS,
    "GET /review/labels": REVIEWERS,
    "GET /review/agreement": REVIEWERS,
    "GET /review/{item_id}": REVIEWERS,
    "GET /drafts": REVIEWERS,
    "GET /drafts/{task_id}": REVIEWERS,
    "GET /drafts/{task_id}/files/{path:path}": REVIEWERS,
    "POST /drafts/{task_id}/approve": REVIEWERS,
    "POST /drafts/{task_id}/edit": REVIEWERS,
    "POST /drafts/{task_id}/reject": REVIEWERS,
}


@pytest.fixture(scope="module")
def service(start_service, private_temporary_directory, tmp_path_factory):
    drafts_directory = write_draft(tmp_path_factory.mktemp("drafts") / "task").parent
    with start_service(compatible_api_key=PROVIDER_API_KEY, drafts=drafts_directory) as service:
        yield service


def create_rejudged_run(service, task, output_text="DOUBT", owner="submitter"):
    """Judge a submitter's batch, rejudge it, and return the path parameters of the new run, disputed by default."""
    client = service.create_client("submitter", owner)
    first_batch = client.submit_batch(task, [make_output_files(output_text)])
    client.wait(first_batch.runs[0])
    batch = client.rejudge_batch(first_batch.id)
    run = service.create_client("admin").wait(batch.runs[0])
    return {
        "run_id": run.id,
        "submission_id": run.submission_id,
        "batch_id": batch.id,
        "evidence_id": run.evidence[0].id,
        "item_id": 1,
    }


@pytest.fixture(scope="module")
def path_parameters(service):
    return create_rejudged_run(service, "open")


def send_request(http, route, path_parameters):
    method, path = route.replace("{path:path}", "task.yaml").format(task_id="task", **path_parameters).split()
    return http.request(method, path, json={} if method == "POST" else None)


def is_text_in_store(service, text):
    return any(path.is_file() and text.encode() in path.read_bytes() for path in service.settings["store"].rglob("*"))


def test_role_table_lists_every_route():
    routes = {f"{method} {route.path}" for router in ROUTERS for route in router.routes for method in route.methods}
    assert routes == set(ROLES_BY_ROUTE)


@pytest.mark.parametrize("role", [None, *sorted(ALL_ROLES)])
def test_route_rejects_exactly_the_roles_not_allowed(service, path_parameters, role):
    http = service.create_http_client(role)
    deletable_ids = {
        "DELETE /v1/runs/{run_id}": {"run_id": service.archive.save_run(make_run("deleted run", "P")).id},
        "DELETE /v1/submissions/{submission_id}": {
            "submission_id": service.archive.save_run(make_run("deleted submission", "P")).job.submission_id
        },
    }
    statuses = {
        route: send_request(http, route, deletable_ids.get(route, path_parameters)).status_code
        for route in ROLES_BY_ROUTE
    }
    assert {route for route, status in statuses.items() if status == (403 if role else 401)} == {
        route for route, roles in ROLES_BY_ROUTE.items() if role not in roles
    }
    assert not {route for route, status in statuses.items() if status == 404 or status >= 500}


def test_submitter_cannot_access_runs_of_other_owners(service, path_parameters):
    http = service.create_http_client("submitter", "stranger")
    routes = [
        route
        for route, roles in ROLES_BY_ROUTE.items()
        if "submitter" in roles and re.search("{(run|batch|submission)_id}", route)
    ]
    assert {send_request(http, route, path_parameters).status_code for route in routes} == {404}
    for query in ({}, {"owner": "submitter"}, {"batch": path_parameters["batch_id"]}):
        assert http.get("/v1/runs", params=query).json()["items"] == []


@pytest.mark.parametrize(
    ("fields", "expected_code"),
    [
        ({"error": "The model refused.", "error_code": "model_refused"}, "judging_failed"),
        ({"error": "The task is malformed.", "error_code": "invalid_task", "bad_input": True}, "invalid_input"),
        ({"error": "The cap is reached.", "error_code": "spending_cap_reached"}, "spending_cap_reached"),
        ({"error": "The batch's spending cap of $5 is used up."}, "spending_cap_reached"),  # As 0.1.0 stored it.
    ],
)
def test_hidden_error_has_generic_code_for_submitter(service, fields, expected_code):
    run = make_run("closed", "E", owner="erring", **fields)
    service.archive.save_run(run)
    detail = service.create_client("submitter", "erring").get_run(run.id)
    assert detail.error_code == expected_code
    assert detail.error != run.error
    assert service.create_client("reviewer").get_run(run.id).error_code == (run.error_code or expected_code)


@pytest.mark.parametrize("output_text", ["DOUBT", "BREAK"])
def test_closed_task_shows_submitter_only_status_and_scores(service, output_text):
    path_parameters = create_rejudged_run(service, "asking", output_text, "owner of no open run")
    clients = {role: service.create_http_client(role, "owner of no open run") for role in ALL_ROLES}
    routes = [route for route in ROLES_BY_ROUTE if route.startswith("GET")]
    response_text = {
        role: "".join(send_request(clients[role], route, path_parameters).text for route in routes)
        for role in ALL_ROLES
    }
    for hidden_text in (SECRET_QUESTION, "t1", "It falls short" if output_text == "DOUBT" else "Cannot judge"):
        pattern = re.compile(rf"\b{re.escape(hidden_text)}")
        assert pattern.search(response_text["reviewer"])
        assert not pattern.search(response_text["submitter"])
    with pytest.raises(ServiceError, match="not open"):
        service.create_client("submitter", "owner of no open run").appeal(
            path_parameters["run_id"], criterion="a-guess"
        )


def test_responses_omit_seed_and_model_endpoint(service, path_parameters, model_server):
    seeds = {
        run.task: run.job.options.seed
        for run in map(
            service.archive.load_run, [path_parameters["run_id"], create_rejudged_run(service, "asking")["run_id"]]
        )
    }
    assert len(set(seeds.values()) - {""}) == 2
    response_text = "".join(
        send_request(service.create_http_client("admin"), route, path_parameters).text
        for route in ROLES_BY_ROUTE
        if route.startswith("GET")
    )
    assert seeds["open"] not in response_text
    assert model_server.url not in response_text


def test_task_with_command_can_be_registered_only_by_cli(service, tmp_path):
    (tmp_path / "task.yaml").write_text("id: server\nrequest: Serve.\nstart: npm start\ncriteria: [It answers.]\n")
    with pytest.raises(InputError, match="refuto task add"):
        service.create_client("admin").register_task(tmp_path)
    assert service.run_command("task", "add", tmp_path).stdout == "Registered server.\n"
    assert "server" in [task.id for task in service.create_client("submitter").list_tasks()]


@pytest.mark.parametrize(
    "task_fields",
    ["criteria: [Done.]\nbaseline: PATH", "checks: [{id: a, type: file_exist, args: {file: PATH}}]", "asks: PATH"],
)
def test_uploaded_task_with_absolute_path_is_rejected(service, tmp_path, task_fields):
    task = f"id: t\nrequest: Do it.\n{task_fields.replace('PATH', str(tmp_path))}\n"
    with pytest.raises(InputError, match=r"task\.yaml:\d.*relative path"):
        service.create_client("admin").register_task({"task.yaml": task})


@pytest.mark.parametrize(
    ("stored_type", "served_type"),
    [("text/html", "text/plain"), ("image/svg+xml", "application/octet-stream"), ("image/png", "image/png")],
)
def test_evidence_is_served_with_non_executable_content_type(service, stored_type, served_type):
    item = EvidenceStore().add_evidence("page", "A page", "<script>alert(1)</script>", media_type=stored_type)
    service.archive.blobs.put_bytes(b"<script>alert(1)</script>")
    run = service.archive.save_run(make_run("pages", "P", evidence=(item,)))
    headers = service.create_http_client("reviewer").get(f"/v1/runs/{run.id}/evidence/{item.id}").headers
    assert (headers["Content-Type"].partition(";")[0], headers["X-Content-Type-Options"]) == (served_type, "nosniff")
    assert headers["Content-Security-Policy"].startswith("sandbox;")
    with pytest.raises(NotFoundError):
        service.create_client("reviewer").get_evidence(run.id, item.sha256)


def test_session_cookie_write_requires_csrf_token(service):
    browser = service.create_http_client()
    authorization = {"Authorization": f"Bearer {service.get_token('admin')}"}
    cookie = browser.post("/v1/session", headers=authorization).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and service.get_token("admin") not in cookie
    csrf_token = re.search(r'name="csrf" content="(\w+)"', browser.get("/runs").text)[1]
    responses = [browser.post("/v1/batches", headers={"X-CSRF-Token": token}) for token in ("", "0" * 64, csrf_token)]
    assert [response.status_code for response in responses] == [403, 403, 202]
    browser.delete("/v1/session", headers={"X-CSRF-Token": csrf_token})
    assert service.create_http_client().get("/v1/runs", headers={"Cookie": cookie.partition(";")[0]}).status_code == 401


def test_unauthenticated_upload_is_rejected_before_body_is_read(service):
    with socket.create_connection(("127.0.0.1", int(service.url.rpartition(":")[2])), timeout=60) as connection:
        connection.sendall(b"POST /v1/runs HTTP/1.1\r\nHost: x\r\nContent-Length: 99999\r\n")
        connection.sendall(b"Content-Type: multipart/form-data; boundary=b\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_first_token_is_printed_once_and_tokens_are_not_stored(service):
    (first_token,) = set(re.findall(r"rft_[\w-]+", service.output))
    assert f"{service.url}/signin#token={first_token}" in service.output
    assert service.url.startswith("http://127.0.0.1:")
    with Client(service.url, first_token) as client:
        assert client.list_models() == ["compatible:scripted", "compatible:harsh"]
    assert not is_text_in_store(service, "rft_")


def test_provider_api_key_is_absent_from_logs_archive_and_responses(service, model_server, monkeypatch):
    monkeypatch.setattr(
        model_server, "script", lambda request: ScriptedReply(f"Bad {request.headers['authorization']}", status=401)
    )
    run = service.create_client("admin").judge("asking", make_output_files("with a key"))
    assert PROVIDER_API_KEY in model_server.requests[-1].headers["authorization"]
    assert run.status == "error" and PROVIDER_API_KEY not in run.model_dump_json() + service.output
    assert not is_text_in_store(service, PROVIDER_API_KEY)


def test_open_task_error_hides_model_endpoint_from_submitter(service, model_server):
    run = service.create_client("submitter").judge("open", make_output_files("BREAK"))
    endpoint = model_server.get_model_spec().base_url
    assert run.status == "error" and endpoint in service.create_client("reviewer").wait(run.id).error
    for path in (f"/v1/runs/{run.id}", f"/v1/runs/{run.id}/record", f"/v1/runs/{run.id}/events", f"/runs/{run.id}"):
        response = service.create_http_client("submitter").get(path)
        assert response.status_code == 200 and endpoint not in response.text


def test_revoking_token_invalidates_it_and_its_sessions(service):
    token = service.run_command("token", "create", "leaver", "--role", "reviewer").stdout.strip()
    browser, bearer = service.create_http_client(), {"Authorization": f"Bearer {token}"}
    browser.post("/v1/session", headers=bearer)
    assert [browser.get("/v1/labels", headers=headers).status_code for headers in ({}, bearer)] == [200, 200]
    assert "reviewer   leaver" in service.run_command("token", "list").stdout
    service.run_command("token", "revoke", "leaver")
    assert [browser.get("/v1/labels", headers=headers).status_code for headers in ({}, bearer)] == [401, 401]
