import pytest

from refuto.harness.rollouts.agent_task import load_agent_tasks
from tests.support.file_trees import write_tree


@pytest.mark.parametrize(
    ("fields", "is_stated"),
    [({"stacks": ["node", "python"]}, True), ({}, False), ({"stacks": ["node"], "start": "node app.js"}, False)],
)
def test_prompt_states_stacks_if_they_are_enforced(tmp_path, fields, is_stated):
    task = {"id": "notes", "request": "A notes app.", "criteria": [{"id": "add", "text": "It adds."}], **fields}
    (agent_task,) = load_agent_tasks([write_tree(tmp_path, {"task.yaml": task})])
    assert ("stacks" in agent_task.prompt) == ("only these stacks: node, python.\n" in agent_task.prompt) == is_stated
