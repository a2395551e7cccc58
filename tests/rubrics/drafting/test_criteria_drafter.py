import json

import pytest

from refuto.errors import TaskError
from refuto.models.client import ModelClient
from refuto.rubrics.drafting.criteria_drafter import CriteriaDrafter, freeze_rubric
from refuto.rubrics.task_loader import load_task
from refuto.utilities.resource_registry import ResourceRegistry
from tests.support.cli_runner import run_cli
from tests.support.document_builders import write_file
from tests.support.dummy_secrets import make_token
from tests.support.file_trees import write_tree
from tests.support.model_server import ModelServer

WEB_REPLY = {"criteria": [{"text": "Total: the bill plus 15%.", "claim": "interactive", "preserve": False}]}
FILES_REPLY = {
    "criteria": [
        {
            "id": "figures",
            "text": f"Thing {n}.",
            "weight": "3",
            **{f"level_{level}": f"no {level}" for level in range(5)},
        }
        for n in range(3)
    ]
}


@pytest.fixture
def drafter(settings):
    async def draft_criteria(file, reply):
        with ModelServer(lambda _: reply) as server:
            async with ModelClient(settings) as models:
                await CriteriaDrafter(models, server.get_model_spec(), ResourceRegistry()).draft_criteria(file)
            return server.requests

    return draft_criteria


@pytest.mark.slow
def test_rubric_commands_draft_and_freeze_web_task(tmp_path):
    file = write_file(tmp_path / "task.yaml", "id: tip\nrequest: Add a 15% tip.\n")
    with ModelServer(lambda _: WEB_REPLY) as server:
        run_cli("rubric", "draft", tmp_path, *server.get_cli_args(), cwd=tmp_path)
    rubric_hash = json.loads(run_cli("rubric", "freeze", tmp_path, "--json", cwd=tmp_path).stdout)["rubric_hash"]
    task, _ = load_task(tmp_path)
    assert (task.frozen, task.criteria[0].text) == (rubric_hash, "Total: the bill plus 15%.")
    file.write_text(file.read_text().replace("plus 15%", "plus 20%"))
    with pytest.raises(TaskError, match="changed since it was frozen"):
        load_task(tmp_path)


@pytest.mark.parametrize("indent", ["", "  ", "    "])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_draft_and_freeze_only_append_to_task_file(drafter, tmp_path, indent, newline):
    original = (
        "# About the task\nid: tip  # short\nrequest: |\n  Add a tip.\n  Say no.\n\ncriteria:\n"
        f"{indent}# Mine\n{indent}- 'It has a footer.'\n{indent}- id: c3\n{indent}  text: At 07:14.\n# The end\n"
    ).replace("\n", newline)
    file = write_file(tmp_path / "task.yaml", original)
    (request,) = await drafter(file, WEB_REPLY)
    freeze_rubric(file)
    assert "It has a footer." in request.text
    assert file.read_bytes().decode().startswith(original)
    assert [criterion.id for criterion in load_task(tmp_path)[0].criteria] == ["c1", "c3", "c3-2"]


def test_freeze_keeps_comments_before_document_start_and_in_flow_collections(tmp_path):
    file = write_file(
        tmp_path / "task.yaml",
        "# one\n---\nid: t\nrequest: R\ncriteria: [\n  # two\n  A., {text: B., # three\n id: b}]\n",
    )
    freeze_rubric(file)
    assert all(comment in file.read_text() for comment in ("# one", "# two", "# three"))
    assert load_task(tmp_path)[0].frozen


async def test_file_task_draft_request_has_checks_and_references_but_no_submission(drafter, tmp_path):
    write_file(tmp_path / "sales.csv", "North,2500")
    write_file(tmp_path / "submissions/a/report.md", "A SUBMITTED REPORT")
    checks = "checks: [{type: contain, path: report.md, args: {keywords: [Northern]}}]"
    file = write_file(tmp_path / "task.yaml", f"id: t\nrequest: Report on sales.\nreferences: [sales.csv]\n{checks}\n")
    (request,) = await drafter(file, FILES_REPLY)
    assert all(text in request.text for text in ("Report on sales.", "North,2500", "Northern"))
    assert "SUBMITTED" not in request.text
    rubric = load_task(tmp_path)[0].build_rubric()
    assert [(criterion.id, criterion.group, criterion.weight, criterion.levels["4"]) for criterion in rubric[:2]] == [
        ("figures", "report.md", 3, "no 4"),
        ("figures-2", "report.md", 3, "no 4"),
    ]


async def test_package_draft_writes_criteria_file_once_and_rejects_frozen_task(drafter, tmp_path):
    file = write_file(tmp_path / "task.yaml", "task_id: p\n")
    write_file(tmp_path / "instruction.md", "Write /outputs/a.md")
    write_file(tmp_path / "evaluator/checks.yaml", "checks: [{type: file_exists, path: run_outputs/a.md}]")
    assert len(await drafter(file, FILES_REPLY)) == 1
    assert (
        json.loads((tmp_path / "evaluator/criteria/a.md.json").read_text())["criteria"][0]["description"] == "Thing 0."
    )
    assert await drafter(file, FILES_REPLY) == []
    assert freeze_rubric(file) == load_task(tmp_path)[0].frozen
    with pytest.raises(TaskError, match="is frozen"):
        await drafter(file, FILES_REPLY)


@pytest.mark.slow
async def test_drafter_sees_the_baseline_without_secrets_and_within_its_budget(drafter, tmp_path):
    secret, task = make_token(1), {"id": "tip", "request": "Add a tip.", "baseline": "app"}
    files = {"app/index.html": "<h1>Bill</h1>", "app/.env": f"API_KEY={secret}\n", "app/data.txt": "row\n" * 100_000}
    (request,) = await drafter(write_tree(tmp_path, {"task.yaml": task, **files}) / "task.yaml", WEB_REPLY)
    assert "<h1>Bill</h1>" in request.text and secret not in request.text
    assert "The rest of the file is omitted" in request.text and len(request.text) < 90_000
