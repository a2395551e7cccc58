"""Scores the replies in the JSON file `argv[1]` with verl's default reward manager, and prints the rewards as JSON."""

import json
import sys
from pathlib import Path

import numpy
import torch
from omegaconf import OmegaConf
from verl import DataProto
from verl.trainer.ppo.reward import load_reward_manager

SAMPLES = json.loads(Path(sys.argv[1]).read_text())


class SampleTokenizer:
    """Each token is the index of a whole reply."""

    def decode(self, token_ids, **_):
        return SAMPLES[token_ids[0]][1]


def build_batch(index):
    fields = {"data_source": "apps", "reward_model": {"ground_truth": ""}}
    fields["extra_info"] = {"refuto_task": SAMPLES[index][0]}
    return DataProto.from_dict(
        tensors={"responses": torch.tensor([[index]]), "attention_mask": torch.tensor([[1]])},
        non_tensors={name: numpy.array([value], dtype=object) for name, value in fields.items()},
    )


Path("reward.py").write_text("from refuto.integrations.rewards import compute_score\n")
function = {"path": "reward.py", "name": "compute_score", "reward_kwargs": {"metric": "graded", "labels": {"a": "b"}}}
config = {"reward": {"custom_reward_function": function, "reward_manager": {"source": "register", "name": "naive"}}}
manager = load_reward_manager(OmegaConf.create(config), SampleTokenizer())
results = [manager.loop.run_until_complete(manager.run_single(build_batch(index))) for index in range(len(SAMPLES))]
print(json.dumps([result["reward_score"] for result in results]))
