import shutil

import pytest

from refuto.errors import InputError
from refuto.rubrics.benchmarks.harbor.job_reader import read_job
from tests.support.greeter_app import write_app
from tests.support.harbor_trials import write_trial


@pytest.mark.parametrize("step", [None, "build"])
def test_read_job_returns_trial_output_cost_and_turn_counts(tmp_path, step):
    trial_directory = write_trial(tmp_path, "greeter__a", step=step)
    (trial,) = read_job(tmp_path)
    assert (trial.task, trial.output) == ("acme/greeter", trial_directory / "artifacts/app")
    assert trial.labels == {"agent": "codex", "model": "openai:gpt-x"}
    rollout = trial.rollout
    assert (rollout.ending, rollout.turns, rollout.tool_calls, rollout.seconds) == ("finished", 1, 1, 90)
    assert (rollout.usage.input_tokens, rollout.usage.cost_usd) == (900, 0.25)


@pytest.mark.parametrize(
    ("exception_type", "ending"),
    [
        ("AgentTimeoutError", "out_of_time"),
        ("NonZeroAgentExitCodeError", "crashed"),
        ("RewardFileNotFoundError", "finished"),
        ("ApiRateLimitError", "error"),
        ("SomethingNew", "error"),
    ],
)
def test_exception_type_determines_ending_and_error_ending_has_no_output(tmp_path, exception_type, ending):
    write_trial(tmp_path, "t__a", exception_type)
    (trial,) = read_job(tmp_path)
    assert (trial.rollout.ending, trial.output is None) == (ending, ending == "error")


@pytest.mark.parametrize("artifacts", [(), [("/app", "failed")]])
def test_uncollected_output_gives_error_ending(tmp_path, artifacts):
    write_trial(tmp_path, "t__a", artifacts=artifacts)
    (trial,) = read_job(tmp_path)
    assert (trial.output, trial.rollout.ending) == (None, "error")


def test_multiple_artifacts_require_artifact_argument(tmp_path):
    trial_directory = write_trial(tmp_path, "t__a", artifacts=[("/app", "ok"), ("/data", "ok")])
    with pytest.raises(InputError, match="--artifact"):
        read_job(tmp_path)
    assert read_job(tmp_path, "/data/")[0].output == trial_directory / "artifacts/data"


def test_symlinks_outside_trial_directory_are_not_followed(tmp_path):
    trial_directory, outside_directory = (
        write_trial(tmp_path / "job", "t__a"),
        write_app(tmp_path / "private", "secret"),
    )
    shutil.rmtree(trial_directory / "artifacts/app")
    (trial_directory / "artifacts/app").symlink_to(outside_directory)
    (trial_directory / "agent").rename(outside_directory / "agent")
    (trial_directory / "agent").symlink_to(outside_directory / "agent")
    (trial,) = read_job(tmp_path / "job")
    assert (trial.output, trial.trajectory) == (None, None)


def test_unfinished_job_raises_input_error(tmp_path):
    write_trial(tmp_path, "t__a")
    (write_trial(tmp_path, "t__b") / "result.json").rename(tmp_path / "t__b/config.json")
    with pytest.raises(InputError, match="t__b has no result"):
        read_job(tmp_path)
