"""Renders the frames that the annotation page displays."""

import threading
from pathlib import Path

from refuto.evidence.video_blur import BlurRegion, blur_image
from refuto.evidence.video_reader import VideoReader, encode_jpeg

_MAX_PIXELS = 1280 * 720


class FramePreviewer:
    """Keeps the latest video open, so that stepping forward decodes one frame. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_video: tuple[Path, VideoReader] | None = None

    def render_frame(self, path: Path, time_s: float, regions: list[BlurRegion], clear_region_id: int | None) -> bytes:
        with self._lock:
            if self._open_video is None or self._open_video[0] != path:
                self.close()
                self._open_video = (path, VideoReader(path, _MAX_PIXELS))
            image = self._open_video[1].read_image(time_s)
        return encode_jpeg(blur_image(image, time_s, regions, clear_region_id), _MAX_PIXELS)

    def close(self) -> None:
        if self._open_video:
            self._open_video[1].close()
            self._open_video = None
