"""The labelled apps in `tests/corpus`, judged with no model, get the verdicts of their labels."""

import asyncio
import json
from pathlib import Path

import pytest

from refuto.judge.engine import Engine
from refuto.schema.run import Job, JudgingOptions
from refuto.settings import Settings

CORPUS = Path(__file__).parent.parent / "corpus"
LABELS = [json.loads(line) for line in (CORPUS / "labels.jsonl").read_text(encoding="utf-8").splitlines()]
OFFLINE = JudgingOptions(offline=True)


@pytest.fixture(scope="module")
async def engine(tmp_path_factory):
    async with Engine(Settings(store=tmp_path_factory.mktemp("store"))) as opened:
        yield opened


@pytest.mark.parametrize("name", sorted({label["task"] for label in LABELS}))
async def test_every_verdict_agrees_with_its_label(engine, name):
    labels = [label for label in LABELS if label["task"] == name]
    task = await engine.add_task(CORPUS / name)

    async def judged(folder):
        run = await engine.run_job(Job(task=task, submission=await engine.add_submission(folder), options=OFFLINE))
        assert run.status == "done", run.error
        return folder.name, {result.id: result for result in run.criteria}

    results = dict(await asyncio.gather(*map(judged, (CORPUS / name / "submissions").iterdir())))
    assert [label for label in labels if not agrees(label, results[label["submission"]][label["criterion"]])] == []


def agrees(label, result):
    """With no model, a vacuous witness is only disputed. A fake that fails the example outright needs no finding."""
    kinds = {finding.kind for finding in result.findings}
    if label["class"] == "vacuous":
        return result.disputed and "vacuous" in kinds
    is_explained = label["kind"] in kinds if label["kind"] and result.initial == "PASS" else not kinds
    return result.verdict == label["truth"] and is_explained and not result.disputed
