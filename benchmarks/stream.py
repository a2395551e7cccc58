"""Peak memory and CPU of a rollout on a 12-minute video and on a two-hour one, against an instant loopback model."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.askstream_files import make_turn, write_annotations
from tests.support.cli_runner import CLI_COMMAND
from tests.support.model_server import ModelServer

WIDTH, HEIGHT, TURN_EVERY_S = 320, 180, 240


def write_video(path, seconds):
    """Drifting noise at a frame a second. Each frame is a JPEG of about 35 kB, as a real one is."""
    noise = np.random.default_rng(0).integers(256, size=(HEIGHT * 3 // 2, WIDTH + seconds), dtype=np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=1, options={"preset": "ultrafast"})
        stream.width, stream.height = WIDTH, HEIGHT
        for t in range(seconds):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noise[:, t : t + WIDTH].copy(), "yuv420p")))
        container.mux(stream.encode())


def roll_out(folder, seconds, memory):
    def script(_):
        server.requests.clear()
        return "<WAIT>"

    turns = [make_turn((end - 20, end - 5), (end - 5, end)) for end in range(TURN_EVERY_S, seconds + 1, TURN_EVERY_S)]
    file = write_annotations(folder, "WUQ", {"v": turns}, seconds)
    if not file.with_name("v.mp4").exists():
        write_video(file.with_name("v.mp4"), seconds)
    with ModelServer(script) as server:
        options = ["--agent-model", "compatible:m", "--agent-base-url", server.get_base_url(), "--memory", memory]
        command = [*CLI_COMMAND, "askstream", "run", file, "--out", memory, *options]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, "The rollout failed."
    print(f"{seconds // 60:4} min, {memory:13}{usage.ru_maxrss / 1024:5.0f} MB at most {sum(usage[:2]):6.1f} s CPU")


if __name__ == "__main__":
    for length in (720, 7200):
        with tempfile.TemporaryDirectory() as scratch:
            for kind in ("hierarchical", "uniform"):
                roll_out(Path(scratch), length, kind)
