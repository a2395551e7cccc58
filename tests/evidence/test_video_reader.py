import io
import math
import os
import random
import re
import struct
import subprocess
import sys
from fractions import Fraction

import av
import pytest
from PIL import Image, ImageOps

from refuto.evidence.documents.parsed_document import FileLimitError
from refuto.evidence.video_reader import VideoError, VideoReader, encode_jpeg
from tests.conftest import ROOT
from tests.support.numbered_video import read_frame_number, write_numbered_video


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.ts"])
def test_read_frame_returns_last_frame_at_or_before_time_in_any_order(tmp_path, name):
    rng = random.Random(1)
    times = [0, 1, 1.24, 1.25, 59.9, 0, *(rng.uniform(0, 60) for _ in range(25))]
    with VideoReader(write_numbered_video(tmp_path / name, 60)) as video:
        assert [read_frame_number(video.read_frame(time_s)) for time_s in times] == [
            math.floor(time_s * 4) for time_s in times
        ]
        assert video.duration == pytest.approx(60, abs=0.5)


def test_read_frame_after_end_returns_final_frame(tmp_path):
    with VideoReader(write_numbered_video(tmp_path / "v.mp4", 3)) as video:
        results = [
            (read_frame_number(video.read_frame(time_s)), video.has_ended_by(time_s)) for time_s in (2, 2.9, 3, 500, 0)
        ]
    assert results == [(8, False), (11, False), (11, True), (11, True), (0, False)]


def test_encode_jpeg_downscales_and_keeps_aspect_ratio():
    assert Image.open(io.BytesIO(encode_jpeg(Image.new("RGBA", (3840, 2160))))).size == (682, 384)


@pytest.mark.parametrize("content", ["", "not a video", "ffconcat version 1.0\nfile real.mp4\n"])
def test_non_video_file_or_playlist_raises_video_error(tmp_path, content):
    write_numbered_video(tmp_path / "real.mp4", 1)
    (tmp_path / "v.mp4").write_text(content)
    with pytest.raises(VideoError, match=r"v\.mp4"):
        VideoReader(tmp_path / "v.mp4")


@pytest.mark.parametrize(("name", "codec"), [("v.mp4", "libx264"), ("v.webm", "libvpx")])
def test_picture_that_starts_after_audio_is_never_read_early(tmp_path, name, codec):
    path = write_numbered_video(tmp_path / name, 4, first=100, codec=codec, delay_s=2, audio_s=6)
    with VideoReader(path) as video:
        numbers = [read_frame_number(video.read_frame(time_s)) for time_s in (0, 1.1, 2.1, 5.1, 3.1, 1.1)]
        assert numbers == [0, 0, 100, 112, 104, 0]  # A black image reads as 0.
        assert video.duration == pytest.approx(6, abs=0.1)
        assert video.scan_timeline().frame_times[:3] == pytest.approx([0, 2, 2.25], abs=0.02)


@pytest.mark.parametrize(("name", "codec"), [("v.mp4", "libx264"), ("v.webm", "libvpx")])
def test_final_frame_is_displayed_until_audio_ends(tmp_path, name, codec):
    with VideoReader(write_numbered_video(tmp_path / name, 2, codec=codec, audio_s=9)) as video:
        assert (read_frame_number(video.read_frame(8)), video.has_ended_by(8), video.has_ended_by(10)) == (
            7,
            False,
            True,
        )


def test_silent_webm_lasts_for_declared_duration_unless_truncated(tmp_path):
    path = write_numbered_video(tmp_path / "v.webm", 10, codec="libvpx")
    duration_element = b"\x44\x89\x88"
    content = path.read_bytes().replace(*(duration_element + struct.pack(">d", ms) for ms in (10_000, 30_000)))
    for size, expected in [(len(content), False), (len(content) * 2 // 3, True)]:
        path.write_bytes(content[:size])
        with VideoReader(path) as video:
            video.read_frame(29)
            assert (video.duration, video.has_ended_by(29)) == (30, expected)


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.ts"])
def test_timeline_has_one_time_for_each_frame(tmp_path, name):
    with VideoReader(write_numbered_video(tmp_path / name, 2, fps=30)) as video:
        frame_times, duration_s = video.scan_timeline()
        assert [read_frame_number(video.read_frame(time_s)) for time_s in frame_times] == list(range(60))
    assert duration_s == pytest.approx(2, abs=0.01)


def write_corner_video(path, sample_aspect_ratio=1, degrees=0, hflip=False):
    """Write one 64 x 32 frame whose top left quarter is white, and return that image."""
    image = Image.new("RGB", (64, 32))
    image.paste("white", (0, 0, 32, 16))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=1)
        stream.codec_context.width, stream.codec_context.height = image.size
        stream.codec_context.sample_aspect_ratio = Fraction(sample_aspect_ratio)
        stream.set_display_rotation(degrees, hflip=hflip)
        container.mux([*stream.encode(av.VideoFrame.from_image(image)), *stream.encode()])
    return image


@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_frames_are_stretched_rotated_and_mirrored_for_display(tmp_path, degrees, hflip):
    stored_image = write_corner_video(tmp_path / "v.mp4", 2, degrees, hflip)
    expected = stored_image.resize((128, 32), Image.Resampling.NEAREST).rotate(degrees, expand=True)
    expected = ImageOps.mirror(expected) if hflip else expected
    with VideoReader(tmp_path / "v.mp4") as video:
        image = video.read_image(0)
    assert image.size == expected.size
    assert [value > 127 for value in image.convert("L").resize((2, 2)).tobytes()] == [
        value > 127 for value in expected.convert("L").resize((2, 2)).tobytes()
    ]


CONCURRENT_READ_PROGRAM = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from refuto.evidence.documents.audio_video_reader import read_audio
from refuto.evidence.documents.streamed_file import StreamedFile
from refuto.evidence.documents.video_decoder import VideoDecoder

path, barrier = Path(sys.argv[1]), threading.Barrier(8)

def read_media(index):
    barrier.wait()
    return VideoDecoder(StreamedFile.from_path(path)).read_frame(0) if index % 2 else read_audio(path, required=True)

list(ThreadPoolExecutor(8).map(read_media, range(8)))
"""


@pytest.mark.slow
def test_first_reads_of_new_process_can_be_concurrent(tmp_path):
    path = write_numbered_video(tmp_path / "v.mp4", 1, audio_s=1)
    result = subprocess.run([sys.executable, "-c", CONCURRENT_READ_PROGRAM, path], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (0, b"")


def test_only_pyav_import_module_imports_av_at_run_time():
    sources = (ROOT / "src/refuto").glob("*/**/*.py")
    assert [path.name for path in sources if re.search(r"^ *import av\b", path.read_text(), re.M)] == ["pyav_import.py"]


SANDBOXED_READ_PROGRAM = """
import sys
from pathlib import Path
from refuto.evidence.video_reader import VideoReader, read_still_image

with VideoReader(Path(sys.argv[1])) as video:
    Path(sys.argv[2]).write_bytes(video.read_frame(0))
assert read_still_image(Path(sys.argv[2])) and read_still_image(Path(sys.argv[1])) is None
print(*{"av", "PIL.Image"} & set(sys.modules), end="")
"""


@pytest.mark.sandbox
def test_videos_and_images_are_decoded_in_another_process(tmp_path):
    arguments = [write_numbered_video(tmp_path / "v.mp4", 1), tmp_path / "frame.jpg"]
    result = subprocess.run(
        [sys.executable, "-c", SANDBOXED_READ_PROGRAM, *arguments], capture_output=True, check=False
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


@pytest.mark.sandbox
def test_open_video_survives_crash_of_its_worker(tmp_path):
    with VideoReader(write_numbered_video(tmp_path / "v.mp4", 3)) as video:
        with pytest.raises(FileLimitError, match="crashes"):
            video._worker.call_function(os.abort)
        assert read_frame_number(video.read_frame(2)) == 8


@pytest.mark.sandbox
def test_video_is_not_copied_or_limited_in_size(tmp_path):
    with (path := write_numbered_video(tmp_path / "v.mp4", 3)).open("ab") as file:
        file.write(struct.pack(">I4s", 0, b"free"))  # A box that extends to the end of the file.
        file.truncate(50_000_000_000)
    with VideoReader(path) as video:
        assert read_frame_number(video.read_frame(2)) == 8
