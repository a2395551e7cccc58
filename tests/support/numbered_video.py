"""Videos that encode the frame number in each frame, so that a test can identify the frames sent to a model."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image

BIT_COUNT, BAR_WIDTH_PX = 16, 8
AUDIO_RATE = 8000


def write_numbered_video(path, seconds, fps=4, first=0, codec="libx264", delay_s=0, audio_s=0):
    """Frame n shows `first + n` in binary, as black and white bars.

    The picture starts after `delay_s`. Silent audio lasts from 0 to `audio_s`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=fps, options={"g": "12"})
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = BIT_COUNT * BAR_WIDTH_PX, 16, "yuv420p"
        packets = _encode_silence(container, audio_s) if audio_s else []
        for index in range(round(seconds * fps)):
            number = first + index
            bars = Image.frombytes("L", (BIT_COUNT, 1), bytes(255 * (number >> bit & 1) for bit in range(BIT_COUNT)))
            image = bars.resize((BIT_COUNT * BAR_WIDTH_PX, 16), Image.Resampling.NEAREST).convert("RGB")
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = round(delay_s * fps) + index, Fraction(1, fps)
            packets += stream.encode(frame)
        packets += stream.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def read_frame_number(jpeg):
    image = Image.open(io.BytesIO(jpeg)).convert("L")
    return sum((image.getpixel((bit * BAR_WIDTH_PX + BAR_WIDTH_PX // 2, 8)) > 127) << bit for bit in range(BIT_COUNT))


def _encode_silence(container, seconds):
    stream = container.add_stream("libopus" if container.name.endswith(".webm") else "aac", AUDIO_RATE, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, seconds * AUDIO_RATE), np.int16), format="s16", layout="mono")
    frame.sample_rate, frame.pts, frame.time_base = AUDIO_RATE, 0, Fraction(1, AUDIO_RATE)
    return [*stream.encode(frame), *stream.encode()]
