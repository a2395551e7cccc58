import json

import pytest

from refuto.errors import TaskError
from refuto.rubrics.task_loader import load_task
from tests.support.document_builders import write_file

LEVELS = {str(n): f"level {n}" for n in range(5)}


def load_package_task(directory, **files):
    default_files = {
        "task.yaml": "task_id: p\nenvironment: {allow_internet: true}\n",
        "instruction.md": "Save /outputs/a.md.",
        "evaluator/checks.yaml": "checks: [{type: file_exists, note: x, args: {file: run_outputs/a.md, x: 1}}]",
    }
    for name, content in (default_files | files).items():
        write_file(directory / name, content if isinstance(content, str) else json.dumps(content))
    return load_task(directory)[0]


def make_rubric(criterion_count, **first_criterion_overrides):
    entries = [{"id": f"k{n}", "description": "d", "weight": 1, "levels": LEVELS} for n in range(criterion_count)]
    return {"criteria": [entries[0] | first_criterion_overrides, *entries[1:]]}


def test_released_packages_load_with_checks_artifacts_and_references(shared_directory):
    tasks = {
        name: load_task(shared_directory / "data/dumate" / name)[0]
        for name in ("slides_polish", "task_1", "template_task")
    }
    assert [len(task.checks) for task in tasks.values()] == [3, 5, 4]
    assert [artifact.name for artifact in tasks["slides_polish"].artifacts] == ["pptx/演示文稿9_优化.pptx"]
    assert [bool(artifact.criteria) for artifact in tasks["task_1"].artifacts] == [True, True]
    assert len(tasks["task_1"].absent_references) == 13
    assert tasks["template_task"].get_workspace() == "workspace_seed"


def test_package_loads_default_references_and_history(tmp_path):
    history = [{"role": "user", "content": "Hi", "ts": 1}]
    names = [
        "workspace_seed/uploads/a.md",
        "workspace_seed/.cache/x",
        "workspace_seed/uploads_raw/x",
        "web_reference/r.md",
    ]
    task = load_package_task(
        tmp_path, **dict.fromkeys(names, "x"), **{"workspace_seed/session_chat_history.json": history}
    )
    assert task.references == ["workspace_seed/session_chat_history.json", names[0], names[3]]
    assert [message.content for message in task.history] == ["Hi"]


@pytest.mark.parametrize(
    "files",
    [
        {"evaluator/llm_judge_criteria.json": make_rubric(3)},
        {"evaluator/criteria/a.md.json": make_rubric(3), "evaluator/llm_judge_artifacts.json": ["run_outputs/a.md"]},
        {"evaluator/llm_judge_artifacts.json": [{"path": "/outputs/a.md", **make_rubric(3)}]},
        {
            "r.json": make_rubric(3),
            "evaluator/llm_judge_artifacts.json": {"rubric_file": "r.json", "artifacts": [{"file": "a.md"}]},
        },
    ],
)
def test_package_rubric_is_read_from_each_supported_location(tmp_path, files):
    assert [(criterion.id, criterion.group) for criterion in load_package_task(tmp_path, **files).build_rubric()] == [
        (f"k{n}", "a.md") for n in range(3)
    ]


@pytest.mark.parametrize(
    ("rubric", "is_valid"),
    [
        (make_rubric(16), True),
        (make_rubric(2), False),
        (make_rubric(17), False),
        (make_rubric(3, weight=0), False),
        (make_rubric(3, weight="2"), True),
        (make_rubric(3, dimension="technical_quality"), True),
        (make_rubric(3, id="k1"), False),
        (make_rubric(3, levels=LEVELS | {"2": ""}), False),
        (make_rubric(3, id=None), True),
    ],
)
def test_package_loads_only_with_valid_rubric(tmp_path, rubric, is_valid):
    try:
        is_loaded = bool(load_package_task(tmp_path, **{"evaluator/llm_judge_criteria.json": rubric}).build_rubric())
    except TaskError:
        is_loaded = False
    assert is_loaded == is_valid
