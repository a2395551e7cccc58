"""Runs one GRPO step on a tiny random model, and prints the metrics that TRL logged as JSON."""

import json

from datasets import Dataset
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

from refuto.integrations.rewards import TrlReward

VOCABULARY = {"<end>": 0, "Greet.": 1, "<h1>Greeter</h1>": 2}

tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(WordLevel(VOCABULARY, "<end>")), eos_token="<end>")
config = GPT2Config(vocab_size=3, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
arguments = GRPOConfig(
    max_steps=1,
    logging_steps=1,
    per_device_train_batch_size=2,
    num_generations=2,
    max_completion_length=1,
    generation_kwargs={"suppress_tokens": [0, 1]},
    use_cpu=True,
    bf16=False,
    save_strategy="no",
    report_to="none",
)
trainer = GRPOTrainer(
    model=GPT2LMHeadModel(config),
    processing_class=tokenizer,
    reward_funcs=[TrlReward()],
    args=arguments,
    train_dataset=Dataset.from_list([{"prompt": "Greet.", "refuto_task": "greeter"}]),
)
trainer.train()
print(json.dumps(trainer.state.log_history[0]))
