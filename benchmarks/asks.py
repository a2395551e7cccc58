"""CPU for each model call when judging 1,000 text-only asks against a 200 ms loopback model; and re-scoring time.

Refuto is timed over the whole of `refuto askstream score`, with archive. DeepEval (one shared HTTP client, its cache
off) and Inspect AI get the same instructions and make the same number of calls: one for an ask that is refused, and
two, as for judge and refuter, for one that is accepted. Each runs in a process of its own, 100 calls at once, after a
small warm-up that pays for imports. The peers are installed with uv, into Refuto's cache folder or REFUTO_PEERS, with
telemetry off.
"""

import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent
sys.path.append(str(ROOT))

ASKS, WARM_UP, AT_ONCE, TURNS = 1000, 5, 100, 1261
PEERS = ("deepeval==4.3.1", "inspect-ai==0.3.299", "openai")
QUIET = {
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DEEPEVAL_DISABLE_DOTENV": "1",
    "ERROR_REPORTING": "0",
    "LOCAL_API_KEY": "-",
}
INSTRUCTIONS = (ROOT / "judge/asks/prompts/ask.md").read_text(encoding="utf-8").partition("{%")[0]


def question(n):
    return f"When the kettle boils, tell me what {{Miro{n}}} is holding."


def ask(n):
    return f"Who is {{Miro{n}}}?"


def write_files(folder, numbers, said):
    """Annotations with three turns a video, and outputs in which each turn says `said(n)` at given offsets."""
    from tests.support.askstream_files import make_turn, write_annotations, write_jsonl

    videos, lines = {}, []
    for place, n in enumerate(numbers):
        video_id, start = f"ICM_{place // 3:06d}", place % 3 * 60
        windows = {"asking": (start, start + 50), "answering": (start + 50, start + 58)}
        videos.setdefault(video_id, []).append(make_turn(question=question(n), **windows))
        lines += [{"video_id": video_id, "t": start + offset, "text": text} for offset, text in said(n).items()]
    return write_annotations(folder, "ICM", videos), write_jsonl(folder / "outputs.jsonl", lines)


def refuto(url, calls, numbers):
    from refuto.service.cli import main as command

    folder = Path(tempfile.mkdtemp(dir="."))
    annotations, outputs = write_files(folder, numbers, lambda n: {3: f"<ASK:{ask(n)}>"})
    files = [str(annotations), "--outputs", str(outputs), "--store", str(folder / "store")]
    judge = ["--mode", "open-ended", "--model", "compatible:local", "--base-url", url]

    def score():
        sys.argv[1:] = ["askstream", "score", *files, *judge, "--json"]
        try:
            command()
        except SystemExit as ended:
            assert not ended.code, "Refuto did not judge every ask."

    return score


def bare(url, calls, numbers):
    import openai

    async def judge():
        slots = asyncio.Semaphore(AT_ONCE)

        async def one(client, n):
            messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question(n) + ask(n)}]
            async with slots:
                await client.chat.completions.create(model="local", messages=messages)

        async with openai.AsyncOpenAI(api_key="-", base_url=url) as client:
            await asyncio.gather(*(one(client, n) for n in numbers for _ in range(calls)))

    return lambda: asyncio.run(judge())


def deepeval(url, calls, numbers):
    import httpx2
    from deepeval import evaluate
    from deepeval.evaluate.configs import AsyncConfig, CacheConfig, DisplayConfig
    from deepeval.metrics import GEval
    from deepeval.models import OpenAIModel
    from deepeval.test_case import LLMTestCase, SingleTurnParams

    model = OpenAIModel("gpt-6-luna", api_key="-", base_url=url, async_http_client=httpx2.AsyncClient())
    seen = [SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT]
    metrics = [GEval(f"ask{n}", seen, evaluation_steps=[INSTRUCTIONS], model=model) for n in range(calls)]
    return lambda: evaluate(
        [LLMTestCase(input=question(n), actual_output=ask(n)) for n in numbers],
        metrics,
        async_config=AsyncConfig(max_concurrent=AT_ONCE // calls),
        display_config=DisplayConfig(show_indicator=False, print_results=False, inspect_after_run=False),
        cache_config=CacheConfig(write_cache=False),
    )


def inspect(url, calls, numbers):
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput
    from inspect_ai.scorer import model_graded_qa
    from inspect_ai.solver import solver

    @solver
    def recorded():
        async def solve(state, generate):
            state.output = ModelOutput.from_content("recorded", state.metadata["ask"])
            return state

        return solve

    def judge():
        samples = [Sample(input=question(n), target=INSTRUCTIONS, metadata={"ask": ask(n)}) for n in numbers]
        task = inspect_ai.Task(samples, solver=recorded(), scorer=[model_graded_qa() for _ in range(calls)])
        model = {"model": "openai-api/local/local", "model_base_url": url, "max_connections": AT_ONCE}
        (log,) = inspect_ai.eval(task, display="none", **model)
        assert log.status == "success", log.error

    return judge


CONTESTANTS = {"bare OpenAI SDK": bare, "Refuto": refuto, "DeepEval": deepeval, "Inspect AI": inspect}


def compete(name, url, calls, asks):
    """The body of one contestant's process."""
    CONTESTANTS[name](url, int(calls), range(ASKS, ASKS + WARM_UP))()
    work = CONTESTANTS[name](url, int(calls), range(int(asks)))
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    Path("spent.json").write_text(json.dumps([time.process_time() - cpu, time.perf_counter() - wall]))


def install_peers(home):
    subprocess.run(["uv", "venv", "-q", "--allow-existing", "--python", sys.executable, home], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--python", home / "bin/python", *PEERS], check=True)


def measure(name, home, calls, asks):
    """A contestant's CPU seconds and wall seconds on the asks, and the CPU seconds of its whole process."""
    from tests.support.model_server import ModelServer, ScriptedReply
    from tests.support.scripted_replies import ParsedRequest

    def script(request):
        if "decisions" in str(request.schema):
            heard, grade = ParsedRequest(request), "PASS" if calls == 2 else "FAIL"
            content = (
                heard.reply_without_findings()
                if heard.role == "refuter"
                else heard.grade_all(grade, *heard.evidence_texts)
            )
        else:
            content = "As it shows.\nGRADE: C" if "GRADE" in request.text else {"reason": "As it shows.", "score": 9}
        return ScriptedReply(content, delay=0.2)

    python = home / "bin/python" if name in ("DeepEval", "Inspect AI") else sys.executable
    with ModelServer(script) as server, tempfile.TemporaryDirectory() as scratch:
        command = [python, "-P", __file__, name, server.get_base_url(), str(calls), str(asks)]
        whole = timed(command, cwd=scratch, env={**os.environ, **QUIET, "XDG_DATA_HOME": scratch})
        cpu, wall = json.loads(Path(scratch, "spent.json").read_text())
    assert len(server.requests) == (asks + WARM_UP) * calls, f"{name} made {len(server.requests)} calls"
    return cpu, wall, whole


def race(home, calls):
    print(f"\n{ASKS:,} asks, all {'accepted' if calls == 2 else 'refused'}: {ASKS * calls:,} calls each")
    each, wholes = {}, {}
    for name in CONTESTANTS:
        cpu, wall, wholes[name] = measure(name, home, calls, ASKS)
        each[name] = 1000 * cpu / (ASKS * calls)
        figures = f"{each[name]:5.2f} ms CPU a call {each[name] / each['bare OpenAI SDK']:5.2f}x {wall:5.1f} s"
        print(f"  {name:16}{figures}; whole process {wholes[name]:4.1f} s CPU")
    for peer in ("DeepEval", "Inspect AI"):
        shares = [spent["Refuto"] / spent[peer] for spent in (each, wholes)]
        print(f"  Refuto / {peer}: {shares[0]:.2f} a call; {shares[1]:.2f} for the whole process, with its imports")


def rescore(turns):
    """The least CPU seconds of three runs."""
    from tests.support.cli_runner import CLI_COMMAND

    with tempfile.TemporaryDirectory() as scratch:
        annotations, outputs = write_files(Path(scratch), range(turns), lambda n: {n % 40: "<ASK:B>", 52: "<ANSWER:D>"})
        command = [*CLI_COMMAND, "askstream", "score", annotations, "--outputs", outputs, "--json"]
        cpu = min(timed(command, cwd=scratch) for _ in range(3))
    print(f"Re-scoring {turns:,} multi-choice turns, with no model and no video: {cpu:.2f} s CPU, start-up included")


def timed(command, **options):
    """The CPU seconds of a whole process."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, timeout=600, **options)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    from refuto.settings import Settings

    home = Path(os.environ.get("REFUTO_PEERS") or Settings().cache_dir / "peers").absolute()
    install_peers(home)
    # Every contestant runs from compiled bytecode, however it was installed. The first, small runs write it.
    os.environ |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(home / "bytecode")}
    rescore(TURNS)
    rescore(10 * TURNS)
    for name in CONTESTANTS:
        measure(name, home, calls=2, asks=1)
    race(home, calls=1)
    race(home, calls=2)


if __name__ == "__main__":
    compete(*sys.argv[1:]) if sys.argv[1:] else main()
