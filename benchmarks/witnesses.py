"""Refuto's player against plain Playwright, on the same Chromium and with as many runs at once.

    python benchmarks/witnesses.py          # one submission of each static task in benchmarks/fakes
    python benchmarks/witnesses.py --all    # the whole corpus; plain Playwright needs about ten minutes

Plain Playwright gets a new context for each run, waits 3 s for an expectation, pastes all text and checks no pixels.
It makes each distinct run once, where Refuto also reproduces its findings, surveys the app and archives the evidence.
"""

import asyncio
import gc
import json
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from unittest.mock import patch

import uvloop
from aiohttp import web
from playwright.async_api import Error, async_playwright, expect

from refuto.evidence.app_protocol import AppRequest
from refuto.evidence.apps import prepare_app
from refuto.evidence.browser import find_chromium
from refuto.evidence.browser.playwright_test_export import generate_statements
from refuto.evidence.browser.runtime.browser_pool import BrowserPool, open_browser
from refuto.evidence.browser.runtime.execution_types import AppEnvironment, ExecutionOptions, ReplaySpec
from refuto.evidence.browser.settings import BrowserSettings
from refuto.evidence.browser.steps.step_runner import execute_witness
from refuto.judge.engine import Engine
from refuto.refuter.probes.state_persistence import TOAST_DURATION_MS
from refuto.rubrics.task_loader import load_task
from refuto.schema.run import Job, JudgingOptions
from refuto.schema.witness import Step
from refuto.settings import Settings

CORPUS = Path(__file__).parent / "fakes"
LABELS = [json.loads(line) for line in (CORPUS / "labels.jsonl").read_text(encoding="utf-8").splitlines()]
AT_ONCE = BrowserSettings().browser_tabs
WAIT_MS = 3000
ROUNDS = 3


class PlainApp:
    """What an exported test calls, as a plain script would do it."""

    def __init__(self, page):
        self.downloads = asyncio.Queue()
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("download", lambda download: self.downloads.put_nowait(download))

    async def can_use(self, control):
        pass

    async def fill(self, control, value):
        await control.fill(value)

    can_open, type = can_use, fill

    async def select(self, control, label):
        await control.select_option(label)

    async def upload(self, target, file):
        await target.set_input_files(file)

    async def sees(self, locator, words=None, count=None, contains=None, value=None):
        shown = locator.filter(visible=True, has_text=contains)
        if count is not None:
            await expect(shown).to_have_count(count, timeout=WAIT_MS)
        elif value is not None:
            await expect(shown).to_have_value(value, timeout=WAIT_MS)
        else:
            await expect(shown.first).to_be_visible(timeout=WAIT_MS)

    async def expect_download(self, part):
        download = await asyncio.wait_for(self.downloads.get(), WAIT_MS / 1000)
        assert part in (await download.path()).read_text(encoding="utf-8", errors="replace")


class Plain:
    """Plain Playwright, with each app on a loopback port."""

    def __init__(self, browser, stack):
        self.browser, self.stack, self.urls = browser, stack, {}
        self.slots = asyncio.Semaphore(AT_ONCE)

    async def serve(self, app):
        async def handle(request):
            answer = await app.fetch(AppRequest(request.method, request.path_qs, list(request.headers.items())))
            return web.Response(status=answer.status, headers=answer.headers, body=answer.body)

        await (runner := web.ServerRunner(web.Server(handle))).setup()
        self.stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.urls[app.key] = f"http://127.0.0.1:{runner.addresses[0][1]}/"

    async def run(self, stage, take):
        scope = {}
        exec(
            "\n    ".join(
                ["async def steps(page, app):", *generate_statements(take, stage.setup, stage.task_directory)]
            ),
            scope,
        )
        async with self.slots, await self.browser.new_context() as context:
            page = await context.new_page()
            page.set_default_timeout(WAIT_MS)
            try:
                await page.goto(self.urls[stage.app.key], timeout=30_000)
                await scope["steps"](page, PlainApp(page))
            except (AssertionError, Error, TimeoutError):
                return False
            return True


async def timed(runs):
    began = time.perf_counter()
    results = await asyncio.gather(*runs)
    return time.perf_counter() - began, results


async def passing_runs(browser, plain, apps):
    """Every honest example. Those of apps with no timers of their own show the player's cost alone."""
    groups = {"apps that answer at once": [], "all honest apps": []}
    for row in (row for row in LABELS if row["class"] == "honest"):
        folder = CORPUS / row["task"] / "submissions" / row["submission"]
        if folder in apps:
            witness = next(
                each.witness for each in load_task(folder.parents[1])[0].criteria if each.id == row["criterion"]
            )
            run = (
                AppEnvironment(apps[folder], folder.parents[1]),
                ReplaySpec(witness=witness, rounds=[witness.example]),
            )
            groups["all honest apps"].append(run)
            if not any(b"setTimeout" in file.read_bytes() for file in folder.rglob("*") if file.is_file()):
                groups["apps that answer at once"].append(run)
    warm_up = groups["all honest apps"][::3]
    await timed(
        [
            *(execute_witness(browser, *run, ExecutionOptions()) for run in warm_up),
            *(plain.run(*run) for run in warm_up),
        ]
    )
    for name, runs in groups.items():
        rounds, held, passed = [], 0, 0
        for _ in range(ROUNDS):  # By turns, since a machine's speed drifts.
            ours, recordings = await timed(execute_witness(browser, *run, ExecutionOptions()) for run in runs)
            theirs, outcomes = await timed(plain.run(*run) for run in runs)
            rounds.append((ours, theirs))
            held, passed = held + sum(each.passed_for_user for each in recordings), passed + sum(outcomes)
        (ours, theirs), count = map(sum, zip(*rounds, strict=True)), ROUNDS * len(runs)
        print(
            f"{name}: {count / ours:.1f} runs a second against {count / theirs:.1f}: {theirs / ours:.2f}x"
            f" (by round {', '.join(f'{b / a:.2f}' for a, b in rounds)}; {held} and {passed} of {count} passed)"
        )


async def judging(engine, plain, folders):
    made = {}

    async def noting(browser, stage, take, manner):
        made[stage.app.key, take.model_dump_json(exclude={"seed"})] = (stage, take)
        return await execute_witness(browser, stage, take, manner)

    async def judge(folder):
        task, submission = await engine.add_task(folder.parents[1]), await engine.add_submission(folder)
        return await engine.run_job(Job(task=task, submission=submission, options=JudgingOptions(offline=True)))

    with patch("refuto.evidence.browser.witness_runner.execute_witness", noting):
        ours, runs = await timed(map(judge, folders))
    assert all(run.status == "done" for run in runs)
    print(f"Refuto took {ours:.1f} s. Plain Playwright now makes the same runs.", flush=True)
    pausing = [run for run in made.values() if Step(wait=TOAST_DURATION_MS) in run[1].witness.steps]
    paused, passed = await timed(plain.run(*run) for run in pausing)
    others, also_passed = await timed(plain.run(*run) for run in made.values() if run not in pausing)
    theirs, passed = paused + others, passed + also_passed
    print(
        f"judging {len(folders)} submissions: {ours:.1f} s against {theirs:.1f} s for the same {len(made)} runs,"
        f" of which {passed.count(False)} fail: {theirs / ours:.2f}x"
        f" ({paused:.1f} s of that is for the {len(pausing)} runs that wait for a toast to go before a reload)"
    )


async def main(whole):
    tasks = sorted(path.parent for path in CORPUS.glob("*/task.yaml"))
    tasks = [task for task in tasks if whole or not (task / "baseline/package.json").exists()]
    submissions = [sorted((task / "submissions").iterdir()) for task in tasks]
    async with AsyncExitStack() as stack:
        settings = Settings(store=stack.enter_context(tempfile.TemporaryDirectory()))
        engine = await stack.enter_async_context(Engine(settings))
        driver = await stack.enter_async_context(async_playwright())
        plain = Plain(await driver.chromium.launch(executable_path=find_chromium()), stack)
        apps = {}
        for folder in [*(task / "baseline" for task in tasks), *(each for group in submissions for each in group)]:
            apps[folder] = (await prepare_app(folder, None, settings, engine.resources)).app
            await plain.serve(apps[folder])
        print(f"{find_chromium().name} {plain.browser.version}, {AT_ONCE} runs at once")
        await judging(engine, plain, [each for group in submissions for each in (group if whole else group[1:2])])
        await passing_runs(await engine.resources.get_or_open(BrowserPool, open_browser), plain, apps)


if __name__ == "__main__":
    gc.set_threshold(100_000, 20, 20)  # As the `refuto` command does. Here it serves both sides.
    uvloop.run(main("--all" in sys.argv))
