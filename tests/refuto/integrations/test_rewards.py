import pickle

import pytest

from refuto.errors import InputError, JudgingError
from refuto.integrations.rewards import TrlReward, compute_score, compute_scores
from tests.refuto.integrations.conftest import MAX_SUBMISSION_FILES
from tests.support.greeter_app import HEADING_HTML, WORKING_HTML, write_app, write_task
from tests.support.service_process import ServiceProcess

pytestmark = [pytest.mark.service, pytest.mark.browser]


def test_trl_reward_never_ranks_unscored_reply_above_scored_reply(service):
    reward = pickle.loads(pickle.dumps(TrlReward()))
    chat = [
        {"role": "assistant", "content": f"```html\n{HEADING_HTML}\n```"},
        {"role": "tool", "content": WORKING_HTML},
    ]
    tasks = ["greeter", "greeter", "greeter", "broken"]
    metrics = {}
    completions = [WORKING_HTML, chat, "", WORKING_HTML]
    rewards = reward(prompts=[""] * 4, completions=completions, refuto_task=tasks, log_metric=metrics.__setitem__)
    assert (rewards, reward.__name__) == ([1, 0.5, 0, 0], "refuto_reward")
    assert metrics == {"refuto_reward/unscored": 0.25}


def test_rejected_reply_gets_minimum_reward_instead_of_stopping_training(service):
    reply = "".join(f"```js {number}.js\n```\n" for number in range(MAX_SUBMISSION_FILES + 1))
    assert TrlReward(task="greeter")(completions=[reply]) == [0]
    assert compute_score(reply, task="greeter") == 0


def test_compute_score_is_minimum_after_three_failed_attempts(service):
    initial_run_count = len(list(service.create_client("admin").list_runs(task="broken")))
    assert compute_score(data_source="x", solution_str=WORKING_HTML, extra_info={"refuto_task": "broken"}) == 0
    assert len(list(service.create_client("admin").list_runs(task="broken"))) == initial_run_count + 3


def test_compute_scores_applies_options_and_merges_reply_over_base(service, tmp_path):
    base = write_app(tmp_path, HEADING_HTML + "<body><script src=app.js></script>")
    script = f"```js app.js\ndocument.write(`{WORKING_HTML.removeprefix(HEADING_HTML)}`)\n```"
    options = {"task": "greeter", "metric": "full_pass", "base": str(base), "reward_router_address": None}
    assert compute_scores(solution_strs=[script, "```js app.js\n```"], extra_infos=[None, {}], **options) == [1, 0]


def test_reply_that_delays_judging_past_timeout_gets_minimum_reward(service):
    assert TrlReward(task="greeter", timeout=3)(completions=["<script>while (true);</script>"]) == [0]


def test_service_without_worker_gives_no_reward(tmp_path, monkeypatch):
    with ServiceProcess(tmp_path, "--no-worker") as service:
        service.create_client("admin").register_task(write_task(tmp_path / "greeter"))
        monkeypatch.setenv("REFUTO_TOKEN", service.get_token("submitter"))
        options = {"task": "greeter", "url": service.url, "timeout": 0.01}
        assert TrlReward(**options)(completions=[WORKING_HTML, ""]) == [None, None]
        with pytest.raises(JudgingError, match="was not judged within"):
            compute_score(WORKING_HTML, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "No task is specified"),
        ({"task": "absent"}, "absent"),
        ({"task": "greeter", "metric": "f"}, "no score 'f'"),
    ],
)
def test_trl_reward_with_invalid_options_raises_input_error(service, options, message):
    with pytest.raises(InputError, match=message):
        TrlReward(**options)(completions=[WORKING_HTML])


def test_trl_reward_with_invalid_token_raises_input_error(service, monkeypatch):
    monkeypatch.setenv("REFUTO_TOKEN", "wrong")
    with pytest.raises(InputError, match="token"):
        TrlReward(task="greeter")(completions=[WORKING_HTML])
