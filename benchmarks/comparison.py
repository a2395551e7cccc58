"""Times comparisons, agreement and Co-Design Bench scoring on made-up runs, at a usual size and at ten times that."""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from refuto.audit.agreement.judge_agreement import measure_agreement
from refuto.audit.agreement.reference_labels import ReferenceLabel
from refuto.audit.leaderboard.run_comparison import compare_runs
from refuto.rubrics.benchmarks.codesign.result_scorer import score_results
from refuto.service.reports.comparison import render_comparison_html
from tests.support.run_factory import make_run

ENTRANTS, CRITERIA = 8, 8


def timed(work, *args):
    started = time.process_time()
    return work(*args), time.process_time() - started


def write_codesign(runs, folder):
    cases = [{"uuid": run.task, "rubrics": [{"req": result.text} for result in run.criteria]} for run in runs]
    results = {
        run.task: {"requirements": [{"req": r.text, "verdict": r.verdict} for r in run.criteria]} for run in runs
    }
    (folder / "cases.json").write_text(json.dumps(cases))
    (folder / "results.json").write_text(json.dumps(results))
    return folder / "cases.json", folder / "results.json"


def measure(tasks):
    rng = random.Random(tasks)
    runs = [
        make_run(
            f"t{task}",
            "".join(rng.choices("PPPHF", k=CRITERIA)),
            agent=f"agent{entrant % 2}",
            model=f"model{entrant // 2}",
            track=f"track{task % 2}",
            tags=(f"tag{task % 7}",),
            cost=rng.random(),
        )
        for entrant in range(ENTRANTS)
        for task in range(tasks)
    ]
    own = runs[:tasks]
    labels = [ReferenceLabel(run=run.id, criterion=r.id, label=rng.random() < 0.7) for run in own for r in run.criteria]
    comparison, comparing = timed(compare_runs, runs)
    with tempfile.TemporaryDirectory() as folder:
        scoring = timed(score_results, *write_codesign(own, Path(folder)))[1]
    return comparing, timed(render_comparison_html, comparison)[1], timed(measure_agreement, labels, runs)[1], scoring


if __name__ == "__main__":
    measure(3)  # Pays for imports.
    usual, large = measure(273), measure(2730)
    print(f"CPU seconds; {ENTRANTS} entrants, {CRITERIA} criteria a task\n{'':12}{'273 tasks':>12}{'2,730 tasks':>13}")
    for name, small, big in zip(("compare", "page", "agreement", "score"), usual, large, strict=True):
        print(f"{name:12}{small:12.2f}{big:13.2f}   ×{big / small:.1f}")
