"""CPU for each model call, against a bare OpenAI SDK loop: 1,000 calls, 100 at once, to a 200 ms loopback server."""

import asyncio
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

import openai

sys.path.insert(0, str(Path(__file__).parent.parent))

from refuto.models.client import ModelClient
from refuto.schema.base_models import InputModel
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.model_messages import Message
from refuto.settings import Settings
from tests.support.model_server import FAKE_API_KEYS, PROVIDERS, ModelServer, ScriptedReply

CALLS, AT_ONCE = 1000, 100
SYSTEM = "Rule on whether the ask is correct. " * 40
NAMES = {"anthropic": "claude-haiku-5-5", "openai": "gpt-6-luna", "google": "gemini-3.8-flash", "compatible": "local"}


class Verdict(InputModel):
    reason: str
    verdict: Literal["PASS", "FAIL"]


def serve(pipe):
    with ModelServer(
        lambda _: ScriptedReply({"reason": "It asks for the hidden label.", "verdict": "PASS"}, delay=0.2)
    ) as s:
        pipe.send({provider: s.get_model_spec(provider, name) for provider, name in NAMES.items()})
        pipe.recv()


async def measure(label, call, floor=None):
    """Leaves out the first call, which pays for imports."""
    await call("warm up")
    slots = asyncio.Semaphore(AT_ONCE)

    async def one(number):
        async with slots:
            await call(f"Ask number {number}. " * 30)

    cpu, wall = time.process_time(), time.perf_counter()
    await asyncio.gather(*map(one, range(CALLS)))
    each = (time.process_time() - cpu) / CALLS
    seconds = time.perf_counter() - wall
    print(f"{label:28} {each * 1000:5.2f} ms CPU a call  {each / (floor or each):4.2f}x  {seconds:4.1f} s in all")
    return each


async def main(specs):
    async with openai.AsyncOpenAI(api_key="none", base_url=specs["compatible"].base_url) as sdk:
        form = {"type": "json_schema", "json_schema": {"name": "reply", "schema": Verdict.model_json_schema()}}

        async def bare(text):
            messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
            reply = await sdk.chat.completions.create(model="local", messages=messages, response_format=form)
            Verdict.model_validate_json(reply.choices[0].message.content)

        floor = await measure("bare OpenAI SDK", bare)
    with tempfile.TemporaryDirectory() as store:
        async with ModelClient(Settings(store=store)) as models:

            def asking(spec):
                return lambda text: models.generate_object(
                    spec, SYSTEM, [Message("user", (text,))], Verdict, role="judge", call_log=ModelCallLog()
                )

            for provider in PROVIDERS:
                await measure(f"Refuto, {provider}", asking(specs[provider]), floor)
            await measure("Refuto, from the cache", asking(specs["compatible"]), floor)


if __name__ == "__main__":
    os.environ.update(FAKE_API_KEYS)
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    asyncio.run(main(ours.recv()))
