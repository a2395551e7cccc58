"""Reward functions for TRL and verl. Neither trainer is imported.

A reply that cannot be judged gets the minimum reward. A trainer gives an excluded reply an advantage of 0, which is
higher than that of every below-average reply, so exclusion would train a model to be unscorable.
"""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from refuto.errors import JudgingError
from refuto.integrations.remote_judge import TASK_KEY, RemoteJudge, is_service_outage

TrlCompletion = str | Sequence[Mapping[str, Any]]

_UNSCORED_REWARD = 0.0
_MAX_CONCURRENCY = 32
_log = logging.getLogger(__name__)


class TrlReward:
    """A reward function for the `reward_funcs` of a TRL trainer.

    Args:
        **options: The options of `RemoteJudge`. The dataset column `refuto_task` overrides `task`.
    """

    def __init__(self, **options: Any) -> None:
        self._judge = RemoteJudge(**options)
        self.__name__ = f"refuto_{self._judge.metric or 'reward'}"  # TRL logs each reward under this name.

    def __call__(self, completions: Sequence[TrlCompletion], **columns: Any) -> list[float | None]:
        """Judge `completions` concurrently.

        Args:
            completions: Each is a string, or a list of chat messages whose last assistant message is judged.
            **columns: The dataset's columns and TRL's other arguments. `refuto_task` is read, and `log_metric` receives
                the fraction of completions that could not be judged.

        Returns:
            A reward from 0 to 1 for each completion, which is 0 if judging failed. If the service is unavailable, every
            reward is None, so that TRL ranks none of the completions.

        Raises:
            InputError: The task, the metric or the token is invalid.
        """
        tasks = columns.get(TASK_KEY) or [None] * len(completions)
        try:
            with ThreadPoolExecutor(_MAX_CONCURRENCY) as pool:
                scores = list(pool.map(partial(_score_reply, self._judge), map(_get_last_reply, completions), tasks))
            rewards: list[float | None] = [_UNSCORED_REWARD if score is None else score for score in scores]
        except JudgingError as error:
            _log.warning("The service is unavailable, so all %d rewards are None. %s", len(completions), error)
            rewards = [None] * len(completions)
            scores = rewards
        if scores and (log_metric := columns.get("log_metric")):
            log_metric(f"{self.__name__}/unscored", scores.count(None) / len(scores))
        return rewards


def compute_score(solution_str: str, extra_info: Mapping[str, Any] | None = None, **arguments: Any) -> float:
    """Return the reward for one reply, from 0 to 1, or 0 if judging failed. This is a reward function for verl.

    Args:
        solution_str: The model's reply.
        extra_info: The sample's metadata. Its key `refuto_task` overrides the `task` option.
        **arguments: The options of `RemoteJudge`, from verl's `reward_kwargs`. `attempts` defaults to 3. Other
            arguments are ignored.

    Raises:
        JudgingError: The service was unavailable in the last attempt.
        InputError: The task, the metric or the token is invalid.
    """
    options = {name: value for name, value in arguments.items() if name in RemoteJudge.model_fields}
    judge = RemoteJudge.model_validate({"attempts": 3, **options})
    score = _score_reply(judge, solution_str, (extra_info or {}).get(TASK_KEY))
    return _UNSCORED_REWARD if score is None else score


def compute_scores(
    solution_strs: Sequence[str], extra_infos: Sequence[Mapping[str, Any] | None], **arguments: Any
) -> list[float]:
    """Call `compute_score` concurrently for each reply. This is a reward function for verl's `batch` reward manager.

    Args:
        solution_strs: The model's replies.
        extra_infos: The metadata of each reply's sample.
        **arguments: As for `compute_score`.

    Returns:
        The rewards, in the order of `solution_strs`.

    Raises:
        JudgingError: The service was unavailable in the last attempt for one of the replies.
        InputError: The task, the metric or the token is invalid.
    """
    with ThreadPoolExecutor(_MAX_CONCURRENCY) as pool:
        return list(pool.map(lambda text, info: compute_score(text, info, **arguments), solution_strs, extra_infos))


def _score_reply(judge: RemoteJudge, reply: str, task: object) -> float | None:
    """Return the score of `reply`, or None if judging failed. Raise `JudgingError` if the service is unavailable."""
    try:
        return judge.get_score(judge.judge_reply(reply, task))
    except JudgingError as error:
        if is_service_outage(error):
            raise
        _log.warning("Judging failed, so the reply gets the minimum reward. %s", error)
        return None


def _get_last_reply(completion: TrlCompletion) -> str:
    """Return the text of the last non-empty assistant message. Tool results are not the model's output."""
    if isinstance(completion, str):
        return completion
    assistant_contents = [message.get("content") for message in completion if message.get("role") == "assistant"]
    content = next(filter(None, reversed(assistant_contents)), "")
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
