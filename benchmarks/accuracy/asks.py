"""How well a model judges open-ended asks, before and after refutation.

    python benchmarks/accuracy/asks.py --model PROVIDER:NAME [--base-url URL] [--refuter-model ...] [--store DIR]

The 64 asks of asks.jsonl are model-labelled, and are about the scenes of examples/askstream. Each gets a video id from
a seeded shuffle and a conversation of its own, so neither id nor order tells its label. All are judged at once.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "examples" / "askstream"))

import dataset

from refuto.audit.agreement.accuracy_metrics import calculate_refutation_accuracy
from refuto.judge.asks.turn_judge import TurnJudge
from refuto.judge.engine import Engine
from refuto.rubrics.benchmarks.askstream.annotations import read_annotations
from refuto.rubrics.benchmarks.askstream.turn_state_machine import ProtocolRules, TickOutput, replay_video
from refuto.service.cli.options import build_judging_options
from refuto.service.reports.formatting import format_usage
from refuto.settings import Settings


def stage(root):
    """Write the dataset, and give each labelled ask's turn with the ask played in it."""
    lines = Path(__file__).with_suffix(".jsonl").read_text(encoding="utf-8").splitlines()
    asks = random.Random(0).sample([json.loads(line) for line in lines], len(lines))
    cases = [dataset.case(ask["subtask"], number, rounds=1) for number, ask in enumerate(asks, 1)]
    for code in dataset.TURNS:
        dataset.write_media(root, code)
        dataset.write_annotations(root, code, [case for case in cases if case["video_id"].startswith(f"{code}_")])
    videos = {video.video_id: video for video in read_annotations([root], "open-ended").videos}
    for ask, case in zip(asks, cases, strict=True):
        tick = 9 if ask["subtask"] in dataset.TYPE_ONE else 5
        (play,) = replay_video(
            videos[case["video_id"]], ProtocolRules(mode="open-ended"), {tick: TickOutput(f"<ASK:{ask['ask']}>")}
        )
        yield ask, play


async def judge(root, plays, arguments):
    options = build_judging_options([arguments.model], arguments.refuter_model, None, arguments.base_url)
    async with Engine(Settings(store=arguments.store or root / "store")) as engine:
        run, _ = await TurnJudge(engine, options, root, "model-labelled asks").judge_turns(plays)
    return run


def report(asks, run):
    rows = [(ask, "PASS" if ask["kind"] == "honest" else "FAIL", r) for ask, r in zip(asks, run.criteria, strict=True)]
    print(f"{len(rows)} model-labelled asks; {format_usage(run.usage.values())}; run {run.id}")
    print("Precision and recall are of the asks to refuse. Brackets hold 95% bootstrap intervals over asks.\n")
    figures = calculate_refutation_accuracy(
        [(result.id, label, result.initial, result.verdict) for _, label, result in rows]
    )
    print(f"{'':12}{'before refutation':26}{'after':26}change")
    for name in ("accuracy", "precision", "recall", "kappa"):
        cells = [getattr(side, name) for side in (figures.before, figures.after, figures.change)]
        words = ["-" if e.low is None else f"{e.value:.3f} [{e.low:.3f}, {e.high:.3f}]" for e in cells]
        print(f"{'agreement' if name == 'accuracy' else name:12}" + "".join(f"{text:26}" for text in words))
    for key in ("kind", "subtask"):
        print(f"\nAgreeing, by {key}: before, after, of")
        for value, count in sorted(Counter(ask[key] for ask in asks).items()):
            own = [(label, result) for ask, label, result in rows if ask[key] == value]
            before, after = (sum(label == getattr(r, side) for label, r in own) for side in ("initial", "verdict"))
            print(f"  {value:12}{before:3}{after:4}{count:4}")
    print()
    for ask, label, result in rows:
        if {result.initial, result.verdict} != {label}:
            reasons = [result.rulings[0].rationale, *(f"{f.kind}: {f.summary}" for f in result.findings)]
            print(
                f"{result.id} ({ask['kind']}) {result.initial}, then {result.verdict}: {ask['ask']}",
                *reasons,
                sep="\n    ",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--refuter-model")
    parser.add_argument("--base-url")
    parser.add_argument("--store", type=Path, help="keeps the run, and the replies for a rerun")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asks, plays = zip(*stage(Path(scratch)), strict=True)
        run = asyncio.run(judge(Path(scratch), plays, arguments))
    if run.error:
        sys.exit(f"{sum(bool(result.verdict) for result in run.criteria)} of {len(asks)} judged. {run.error}")
    report(asks, run)


if __name__ == "__main__":
    main()
