"""Inspect AI tasks whose solver outputs each sample's input."""

import json
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

from refuto.integrations.inspect_scorer import refuto_scorer

START_LOG_WRITER = """head -c 5M /dev/urandom > app/server.log
timeout 10 sh -c 'while echo GET; do sleep 0.01; done' >> app/server.log 2> /dev/null < /dev/null &"""
"""Imitates a development server that is still running when the sample is scored."""


def load_samples(file):
    rows = enumerate(json.loads(Path(file).read_text()), start=1)
    return [Sample(id=sample_id, input=html, metadata={"refuto_task": task_id}) for sample_id, (task_id, html) in rows]


@solver
def copy_input(to_file=None):
    async def solve(state, generate):
        if to_file:
            await sandbox().write_file(to_file, state.input_text)
            await sandbox().exec(["sh", "-c", START_LOG_WRITER])
        else:
            state.output = ModelOutput.from_content("echo", f"Here:\n```html\n{state.input_text}\n```")
        return state

    return solve


@task
def judge_replies(file):
    return Task(load_samples(file), solver=copy_input(), scorer=refuto_scorer())


@task
def judge_sandboxes(file):
    scorer = refuto_scorer(path="app")
    return Task(load_samples(file), solver=copy_input("app/index.html"), scorer=scorer, sandbox="local")
