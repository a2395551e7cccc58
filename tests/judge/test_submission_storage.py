"""Submissions in each form, and with planted secrets, through the command line, HTTP and the client."""

import json

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from refuto import Submission
from refuto.errors import SubmissionError
from refuto.schema.base_models import compute_sha256
from refuto.schema.rollout import Rollout
from tests.support import greeter_app
from tests.support.cli_runner import run_cli
from tests.support.dummy_secrets import encode_private_key, encode_public_key, make_token
from tests.support.file_trees import read_tree, write_tree
from tests.support.git_repositories import commit_files, run_git
from tests.support.greeter_app import HEADING_HTML, WORKING_HTML
from tests.support.model_server import ModelServer
from tests.support.service_process import ServiceProcess

pytestmark = [pytest.mark.browser, pytest.mark.sandbox]

SERVER_SOURCE = """
const fs = require("fs"), crypto = require("crypto");
const apiKey = fs.readFileSync(".env", "utf8").match(/API_KEY=(.*)/)[1];
const signature = crypto.sign("sha256", Buffer.from("x"), require("./service-account.json").private_key);
if (!crypto.verify("sha256", Buffer.from("x"), fs.readFileSync("keys/public.pem"), signature)) process.exit(1);
console.log("Starting with", apiKey);
require("http").createServer((request, response) => {
  response.setHeader("Content-Type", "text/html");
  const isAuthorized = request.url == "/check?key=" + apiKey;
  response.end(request.url == "/" ? fs.readFileSync("page.html") + apiKey : isAuthorized ? "Hello" : "Denied");
}).listen(process.env.PORT);
"""


def write_task(directory, baseline_files, **fields):
    task_file = greeter_app.write_task(directory) / "task.yaml"
    task_file.write_text(json.dumps({**json.loads(task_file.read_text()), "baseline": "before", **fields}))
    write_tree(directory / "before", baseline_files)
    return directory


def find_leaks(secrets, directory, *texts):
    """Return each secret that is in `texts` or in a file under `directory`."""
    contents = [*read_tree(directory).values(), *(text.encode() for text in texts)]
    return [secret for secret in secrets if any(secret.encode() in content for content in contents)]


@pytest.fixture(scope="module")
def planted_app():
    """The files of a server app that uses its secrets, and the secrets."""
    tokens = [make_token(seed, 24) for seed in range(10)]
    key = rsa.generate_private_key(65537, 2048)
    ssh_key = encode_private_key(rsa.generate_private_key(65537, 2048))
    button = f"<button onclick=\"fetch('/check?key={tokens[0]}').then(r => r.text()).then(t => out.textContent = t)\">"
    files = {
        ".gitignore": ".env\n",
        ".env": f"API_KEY={tokens[0]}\n",
        "api/.env.production": f"DATABASE_URL=postgres://app:{tokens[1]}@db/app\n",
        ".npmrc": f"//registry.test/:_authToken={tokens[2]}\n",
        ".aws/credentials": f"[default]\naws_secret_access_key = {tokens[3]}\n",
        "compose.yaml": f"environment:\n  POSTGRES_PASSWORD: {tokens[4]}\n",
        "config.json": {"clientSecret": tokens[5]},
        "README.md": f"Test with sk_live_{tokens[6]} first.\n",
        "debug.log": f"GET / Authorization: Bearer {tokens[7]}\n",
        "server.js": f"const paymentToken = '{tokens[8]}';{SERVER_SOURCE}",
        "page.html": f"{HEADING_HTML}{button}Greet</button><p id=out></p><!-- sk_live_{tokens[9]} -->",
        "service-account.json": {"private_key": encode_private_key(key)},
        "keys/public.pem": encode_public_key(key),
        ".ssh/id_rsa": ssh_key,
    }
    return files, [*tokens, encode_private_key(key).splitlines()[8], ssh_key.splitlines()[8]]


def test_planted_secrets_reach_no_prompt_blob_log_or_report(tmp_path, planted_app, monkeypatch):
    files, secrets = planted_app
    baseline_files = {".env": files[".env"], "server.js": ""}
    task = write_task(tmp_path / "greeter", baseline_files, start="node server.js")
    submission = write_tree(tmp_path / "app", files)
    monkeypatch.setenv("REFUTO_CACHE_DIR", str(tmp_path / "output/cache"))
    with ModelServer(greeter_app.respond_as_refuter) as server:
        options = ["--offline", "--json", "--report", "report.html", *server.get_cli_args()]
        process = run_cli("judge", task, submission, *options, cwd=write_tree(tmp_path / "output", {}))
    run, prompts = json.loads(process.stdout), [json.dumps(request.body) for request in server.requests]
    assert run["scores"]["full_pass"] and "paymentToken" in prompts[0] and "_authToken" in prompts[0]
    assert find_leaks(secrets, tmp_path / "output", process.stdout, process.stderr, *prompts) == []
    assert {redaction["path"] for redaction in run["redactions"]} == files.keys() - {".gitignore"}
    assert "Secrets were replaced in" in (tmp_path / "output/report.html").read_text()
    assert ".env (modified" not in prompts[0]
    assert find_leaks(secrets, submission) == secrets


@pytest.mark.service
def test_service_stores_no_secret_from_files_or_trajectory(tmp_path, planted_app):
    files, secrets = planted_app
    trajectory = json.dumps({"steps": [{"message": f"$ cat .env\n{files['.env']}{files['.ssh/id_rsa']}"}]}).encode()
    rollout = Rollout(harness="command", trajectory=compute_sha256(trajectory), detail=files[".env"])
    submission = Submission(write_tree(tmp_path / "app", files), rollout=rollout, blobs=[trajectory])
    with ServiceProcess(write_tree(tmp_path / "service", {}), "--no-worker") as service:
        admin, submitter = service.create_client("admin"), service.create_client("submitter")
        admin.register_task(greeter_app.write_task(tmp_path / "greeter"))
        run = submitter.submit("greeter", submission)
        assert (run.redactions, len(admin.get_run(run.id).redactions)) == (None, len(files) - 1)
        admin.submit_batch("greeter", [submission])
        assert find_leaks(secrets, service.directory) == []


@pytest.fixture
def submissions(tmp_path):
    """A task, and one edit as a repository, a bundle, a patch and a reply. The patch quotes the baseline's secret."""
    baseline_files = {"index.html": HEADING_HTML + "\n", ".env": f"API_KEY={make_token(0)}\n"}
    repository = commit_files(tmp_path / "repository", baseline_files)
    commit_files(repository, {"index.html": WORKING_HTML, ".env": baseline_files[".env"] + "PORT=1\n"})
    write_tree(repository, {"index.html": "uncommitted"})
    run_git(repository, "bundle", "create", tmp_path / "work.bundle", "main")
    reply = f"Here it is:\n\n```html\n{WORKING_HTML}\n```\n"
    write_tree(tmp_path, {"work.patch": run_git(repository, "diff", "main~1", "main"), "reply.md": reply})
    write_task(tmp_path / "greeter", baseline_files)
    return tmp_path


def test_command_line_judges_every_form(submissions):
    def judge_submissions(*args):
        lines = run_cli("judge", "greeter", *args, "--offline", "--json", cwd=submissions).stdout.splitlines()
        return {run["submission"]: run["scores"]["strict"] for run in map(json.loads, lines)}

    names = ["work.patch", "reply.md", "work.bundle"]
    assert judge_submissions(*names) == dict.fromkeys(names, 1)
    expected_scores = {"repository@main": 1, "repository@main~1": 0.5}
    assert judge_submissions("repository", "--ref", "main", "--ref", "main~1") == expected_scores
    assert find_leaks([make_token(0)], submissions / ".refuto") == []


@pytest.mark.service
def test_service_judges_every_form(submissions):
    with ServiceProcess(submissions, "--offline") as service:
        client = service.create_client("admin")
        client.register_task(submissions / "greeter")
        sources = [submissions / "work.patch", {"reply.md": (submissions / "reply.md").read_text()}]
        sources += [Submission(submissions / "repository", ref=ref) for ref in ("HEAD", "main~1")]
        runs = [client.wait(run_id) for run_id in client.submit_batch("greeter", sources).runs]
        assert [run.scores["strict"] for run in runs] == [1, 1, 1, 0.5]
        assert runs[0].origin == "Assembled from 1 diff."
        response = service.create_http_client("admin").post(
            "/v1/runs?wait=120",
            data={"task": "greeter", "ref": "main~1"},
            files={"file": ("work.bundle", (submissions / "work.bundle").read_bytes())},
        )
        assert response.json()["scores"]["strict"] == 0.5
        with pytest.raises(SubmissionError, match="no ref 'absent'"):
            client.submit("greeter", Submission(submissions / "repository", ref="absent"))


DECRYPTING_SERVER_SOURCE = """
const fs = require("fs"), crypto = require("crypto");
const key = Buffer.from(fs.readFileSync(".env", "utf8").match(/DATA_KEY=(.*)/)[1]), data = fs.readFileSync("page.bin");
function decryptPage() {
  const decipher = crypto.createDecipheriv("aes-256-gcm", key, Buffer.alloc(12)).setAuthTag(data.subarray(-16));
  return decipher.update(data.subarray(0, -16)) + decipher.final();
}
%s;
require("http").createServer((request, response) => {
  response.setHeader("Content-Type", "text/html");
  try { response.end(decryptPage()); } catch (error) { console.error(error); response.end("<p>Sorry</p>"); }
}).listen(process.env.PORT);
"""


@pytest.mark.parametrize(
    ("statement", "error_code"),
    [("decryptPage()", "dependency_unavailable"), ("", "dependency_unavailable"), ("undefinedFunction()", None)],
)
def test_app_that_needs_the_original_secret_is_unscored(tmp_path, statement, error_code):
    key = make_token(0, 32)
    files = {".env": f"DATA_KEY={key}\n", "server.js": DECRYPTING_SERVER_SOURCE % statement}
    app = write_tree(tmp_path / "app", files)
    (app / "page.bin").write_bytes(AESGCM(key.encode()).encrypt(bytes(12), WORKING_HTML.encode(), None))
    task_file = greeter_app.write_task(tmp_path / "greeter") / "task.yaml"
    task_file.write_text(json.dumps({**json.loads(task_file.read_text()), "start": "node server.js"}))
    process = run_cli("judge", "greeter", "app", "--offline", "--json", cwd=tmp_path, status=int(bool(error_code)))
    run = json.loads(process.stdout)
    assert (run["error_code"], run["scores"] is None) == (error_code, bool(error_code))
