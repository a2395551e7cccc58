"""Times judging and re-judging through the command line, HTTP and the client, at a usual size and at ten times it.

The command line starts cold each time. The service is warm. The model is a scripted server that answers at once.
"""

import json
import shutil
import sys
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

from docx import Document

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.askstream_files import make_turn, write_annotations, write_jsonl
from tests.support.file_trees import write_tree
from tests.support.model_server import ModelServer
from tests.support.scripted_replies import ParsedRequest
from tests.support.service_process import ServiceProcess

SERIAL = count()
"""Makes each submission new, so that no cache answers for it."""


def web(task, submission, size):
    """2 criteria with varied values, on a page of 100 rows."""
    steps = [
        {"fill": {"label": "Item", "value": "{{ item }}"}},
        {"click": {"role": "button", "name": "Add"}},
        {"expect": {"text": "Added {{ item }}"}},
    ]
    criteria = [
        {"text": "It adds.", "given": {"item": {"example": f"Tea {n}"}}, "steps": steps} for n in range(2 * size)
    ]
    rows = "".join(f"<li>Row {next(SERIAL)}" for _ in range(100 * size))
    form = "<label>Item <input id=item></label><button onclick=\"said.textContent='Added '+item.value\">Add</button>"
    write_tree(submission, {"index.html": f"<meta charset=utf-8>{form}<p id=said></p><ul>{rows}</ul>"})
    return {"criteria": criteria}


def files(task, submission, size):
    """3 checks and a rubric, on a document of 3 pages."""
    document = Document()
    for _ in range(3 * size):
        document.add_paragraph(f"Section {next(SERIAL)}. " + "The harbour is quiet. " * 60)
        document.add_page_break()
    document.save(submission / "report.docx")
    checks = [{"type": "contain", "path": "report.docx", "args": {"keywords": ["harbour"]}}] * 3 * size
    return {"checks": checks, "artifacts": [{"path": "report.docx", "criteria": ["It is clear."]}]}


def asks(task, submission, size):
    """20 open-ended asks."""
    videos = {
        f"ICM_{n:06d}": [make_turn(question="Where is the {Zor}?", asking=(0, 5), answering=(5, 9))]
        for n in range(20 * size)
    }
    said = [{"video_id": name, "t": 0, "text": f"<ASK:What is Zor {next(SERIAL)}?>"} for name in videos]
    write_jsonl(submission / "outputs.jsonl", said)
    return {"asks": str(write_annotations(task, "ICM", videos).relative_to(task)), "mode": "open-ended"}


def agree(request):
    heard = ParsedRequest(request)
    if heard.role == "refuter":
        return heard.reply_without_findings()
    return heard.grade_all(
        "PASS" if heard.find_evidence_ids("ask") else "4",
        (heard.find_evidence_ids("ask") or heard.find_evidence_ids("text"))[0],
    )


class Interfaces:
    """Each method judges a zip and returns a function that judges that run again."""

    def __init__(self, service, model):
        self.service, self.model = service, model
        self.api, self.typed = service.create_http_client("admin"), service.create_client("admin")

    def command_line(self, task, upload):
        def run(*arguments):
            return done(
                json.loads(
                    self.service.run_command(*arguments, *self.model.get_cli_args(), "--offline", "--json").stdout
                )
            )

        return partial(run, "rejudge", run("judge", task, upload))

    def http(self, task, upload):
        def post(path, **request):
            return done(self.api.post(f"/v1/runs{path}", params={"wait": 120}, **request).json())

        return partial(
            post, f"/{post('', data={'task': task.name}, files={'file': ('s.zip', upload.read_bytes())})}/rejudge"
        )

    def client(self, task, upload):
        first = done(self.typed.judge(task.name, upload).model_dump())
        return lambda: done(self.typed.wait(self.typed.rejudge(first).id).model_dump())


def done(run):
    assert run["status"] == "done", run
    return run["id"]


def measure(interfaces, way, subject, size, root):
    task, submission = (Path(tempfile.mkdtemp(dir=root)) for _ in range(2))
    spec = {"id": task.name, "request": "Do it.", **subject(task, submission, size)}
    (task / "task.yaml").write_text(json.dumps(spec), encoding="utf-8")
    interfaces.typed.register_task(task)
    upload = Path(shutil.make_archive(submission, "zip", submission))
    began = time.perf_counter()
    again = way(task, upload)
    judged = time.perf_counter()
    again()
    return f"{judged - began:6.2f} ({time.perf_counter() - judged:.2f})"


def main():
    with (
        tempfile.TemporaryDirectory() as root,
        ModelServer(agree) as model,
        ServiceProcess(Path(root), *model.get_cli_args(), "--offline") as service,
    ):
        interfaces = Interfaces(service, model)
        ways = (interfaces.command_line, interfaces.http, interfaces.client)
        print("Seconds to judge (and to judge again):", ", ".join(way.__name__ for way in ways))
        for subject in (asks, files, web):
            measure(interfaces, interfaces.client, subject, 1, root)
            for size in (1, 10):
                cells = [measure(interfaces, way, subject, size, root) for way in ways]
                print(f"{subject.__name__:6} x{size:<3}", *cells, flush=True)


if __name__ == "__main__":
    main()
