"""Calls the agent's model. Environment variables give the model name and the URL of the proxy, which adds the key."""

import json
import os
from urllib.request import Request, urlopen


def call_model(system_prompt: str, question: str) -> str:
    """Return the model's answer, without any enclosing Markdown code fence."""
    messages = [{"role": "system", "content": system_prompt}, {"role": "user", "content": question}]
    body = json.dumps({"model": os.environ["REFUTO_MODEL"], "messages": messages}).encode()
    request = Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, {"Content-Type": "application/json"})
    with urlopen(request) as reply:
        answer = json.load(reply)["choices"][0]["message"]["content"].strip()
    return answer.partition("\n")[2].removesuffix("```") if answer.startswith("```") else answer
