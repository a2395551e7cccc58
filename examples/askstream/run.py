"""Generate videos for all eight subtasks, and roll a model out on them in both modes.

    python examples/askstream/run.py OUT [options of `refuto askstream run`]

Without --agent-model or --adapter, a stand-in is tested. Without --model, a stand-in judges.
"""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from dataset import write_dataset
from stand_ins import judge_url


def main(out, options):
    print("Generating the videos", flush=True)
    dataset = write_dataset(out / "dataset")
    named = {option.partition("=")[0] for option in options}
    with ExitStack() as stack:
        if not named & {"--agent-model", "--adapter"}:
            options += ["--adapter", f"{Path(__file__).absolute().with_name('stand_ins.py')}:LampWatcher"]
        if "--model" not in named:
            options += ["--model", "compatible:stand-in", "--base-url", stack.enter_context(judge_url())]
        for mode in ("multi-choice", "open-ended"):
            print(f"\n{mode}", flush=True)
            refuto = [sys.executable, "-c", "from refuto.service.cli import main; main()"]
            command = ["askstream", "run", dataset, "--mode", mode, "--out", out / mode, "--store", out / "store"]
            if status := subprocess.call([*refuto, *command, *options]):
                return status
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] and sys.argv[1][0] != "-" else __doc__)
