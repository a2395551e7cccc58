"""What a rollout costs besides the agent's own work: the sandbox, the workspace's size, and the model proxy."""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.agent_model_server import AgentModelServer, AgentReply
from tests.support.rollout_runner import execute_rollout, write_web_task

CALLS = 100
CLIENT = f"""
import json, os, statistics, time, urllib.request
messages = [{{"role": "user", "content": "x" * 2000}}] * 100
body = json.dumps({{"model": "scripted", "stream": True, "messages": messages}}).encode()
times = []
for _ in range({CALLS}):
    began = time.perf_counter()
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
    times.append(time.perf_counter() - began)
open("median", "w").write(str(statistics.median(times)))
"""


async def overhead(files, condition):
    with tempfile.TemporaryDirectory() as name:
        write_web_task(Path(name, "task"), {f"baseline/src/{n}.js": f"let a = {n};\n" * 400 for n in range(files)})
        times = []
        for _ in range(3):
            began = time.perf_counter()
            await execute_rollout(Path(name), "true", conditions=[condition])
            times.append(time.perf_counter() - began)
    print(f"{files:>5} files, {condition:<12} {statistics.median(times):.2f} s to plan, roll out, archive and restore")


async def proxy_delay():
    with tempfile.TemporaryDirectory() as name, AgentModelServer(lambda call: AgentReply("Hello.")) as model:
        write_web_task(Path(name, "task"), {"baseline/client.py": CLIENT})
        made = await execute_rollout(Path(name), "python3 client.py", models=[model.get_matrix_entry()])
        env = {"OPENAI_BASE_URL": f"{model.url}/v1"}
        await (await asyncio.create_subprocess_exec(sys.executable, "-c", CLIENT, env=env, cwd=name)).wait()
        direct, proxied = (
            float((folder / "median").read_text()) * 1000 for folder in (Path(name), made.output_directory)
        )
    print(f"A 200 kB model call: {direct:.1f} ms direct, {proxied:.1f} ms through the proxy ({proxied / direct:.1f}x)")


async def main():
    for files, condition in [(1, "clean"), (1, "insufficient"), (200, "clean"), (2000, "clean"), (2000, "noisy-high")]:
        await overhead(files, condition)
    await proxy_delay()


if __name__ == "__main__":
    asyncio.run(main())
