import pytest
from PIL import Image

from refuto.evidence.video_blur import BlurRegion, FrameBox, blur_image, write_blurred_video
from refuto.evidence.video_reader import VideoReader
from tests.support.numbered_video import read_frame_number, write_numbered_video


def make_box(left, right, time_s=0):
    return FrameBox(time_s=time_s, left=left, top=0, right=right, bottom=1)


def test_box_moves_linearly_between_keyframes_while_region_is_active():
    region = BlurRegion(region_id=1, keyframes=[make_box(0.5, 1, 4), make_box(0, 0.25, 2)], start_s=1, end_s=6)
    boxes = [region.interpolate_box(time_s) for time_s in (0.9, 1, 3, 5.9, 6)]
    assert [box and (box.left, box.right) for box in boxes] == [None, (0, 0.25), (0.25, 0.625), (0.5, 1), None]


def test_clear_region_stays_clear_under_overlapping_region():
    stripes = Image.frombytes("L", (100, 1), bytes([0, 255] * 50))
    regions = [
        BlurRegion(region_id=1, keyframes=[make_box(0.2, 0.5)]),
        BlurRegion(region_id=2, keyframes=[make_box(0.4, 0.8)]),
    ]

    def list_blurred_columns(clear_region_id):
        pixels = blur_image(stripes, 0, regions, clear_region_id).tobytes()
        return [column for column, value in enumerate(pixels) if 100 < value < 155]

    assert (list_blurred_columns(None), list_blurred_columns(1)) == (list(range(20, 80)), list(range(50, 80)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("v.mp4", {"fps": 30}), ("v.ts", {}), ("v.webm", {"codec": "libvpx", "delay_s": 1, "audio_s": 7})],
)
def test_blurred_video_keeps_source_timing(tmp_path, name, options):
    source_path = write_numbered_video(tmp_path / name, 3, first=1, **options)
    write_blurred_video(source_path, tmp_path / "out.mp4", [BlurRegion(region_id=1, keyframes=[make_box(0.9, 1)])])
    with VideoReader(source_path) as source, VideoReader(tmp_path / "out.mp4") as output:
        assert output.scan_timeline().duration_s == pytest.approx(source.scan_timeline().duration_s, abs=0.001)
        for time_s in (0, 0.5, 1, 1.5, 2, 2.9, 6):
            assert read_frame_number(output.read_frame(time_s)) == read_frame_number(source.read_frame(time_s))
