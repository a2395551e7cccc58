"""A promptfoo assertion, in two halves.

promptfoo scores an assertion that raises as a failure, but counts a transform that raises as an error. So the
assertion's transform does the judging, and the assertion itself only reads the result.
"""

import json
from typing import Any

from refuto.client import Client
from refuto.errors import InputError
from refuto.integrations.remote_judge import TASK_KEY, RemoteJudge, format_explanation, get_numeric_scores

_RUN_KEY = "refuto_run"


def get_transform(output: object, context: dict[str, Any]) -> dict[str, str]:
    """Judge the output. The variable `refuto_task` names the task, and `refuto` holds RemoteJudge's options."""
    judge = _create_remote_judge(context)
    run = judge.judge_reply(output if isinstance(output, str) else json.dumps(output), context["vars"].get(TASK_KEY))
    judge.get_score(run)  # An unknown metric is a mistake of setup, which must surface here, as an error.
    return {_RUN_KEY: run.id}


def get_assert(output: object, context: dict[str, Any]) -> dict[str, Any]:
    """Pass when the score reaches `threshold` in the assertion's `config`, by default 1."""
    if not (isinstance(output, dict) and _RUN_KEY in output):
        raise InputError("This assertion needs a `transform` that names the same file, to judge the output.")
    judge = _create_remote_judge(context)
    with Client(judge.url) as client:
        run = client.get_run(str(output[_RUN_KEY]))
    score = judge.get_score(run)
    passed = score >= float((context.get("config") or {}).get("threshold", 1))
    return {"pass": passed, "score": score, "reason": format_explanation(run), "named_scores": get_numeric_scores(run)}


def _create_remote_judge(context: dict[str, Any]) -> RemoteJudge:
    return RemoteJudge.model_validate(context["vars"].get("refuto") or {})
