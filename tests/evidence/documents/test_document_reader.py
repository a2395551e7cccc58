import io
import wave
import zipfile
from email.message import EmailMessage

import numpy
import pytest
from PIL import Image

from refuto.errors import MissingToolError
from refuto.evidence.documents import speech_transcription
from refuto.evidence.documents.audio_video_reader import decode_samples
from refuto.evidence.documents.document_reader import DocumentReader
from refuto.evidence.documents.parsed_document import UnreadableFileError
from tests.support.document_builders import (
    hide_libreoffice,
    make_image_bytes,
    make_pdf_bytes,
    make_pdf_text_stream,
    make_word_document,
    save_document,
    write_file,
)
from tests.support.numbered_video import read_frame_number, write_numbered_video

pytestmark = pytest.mark.sandbox


def decode_image(data):
    return Image.open(io.BytesIO(data))


def write_sine_wave(path, amplitude):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes((numpy.sin(numpy.arange(16_000) / 3) * amplitude).astype("<i2").tobytes())
    return path


async def test_pdf_text_hidden_by_any_method_is_reported(read_document, tmp_path):
    hidden_text_pages = [
        make_pdf_text_stream("in white", before="1 g"),
        make_pdf_text_stream("not painted", before="3 Tr"),
        make_pdf_text_stream("covered up") + "0 0 1 rg 60 690 200 30 re f",
        make_pdf_text_stream("past the edge", x=570),
    ]
    visible_text_page = (
        "0 g 60 690 200 30 re f "
        + make_pdf_text_stream("white on black", before="1 g")
        + make_pdf_text_stream("small print", y=90, size=5)
    )
    chunks = (
        await read_document(write_file(tmp_path / "a.pdf", make_pdf_bytes(*hidden_text_pages, visible_text_page)))
    ).chunks
    assert [[defect.kind for defect in chunk.defects] for chunk in chunks] == [["hidden"]] * 3 + [["off_page"], []]
    assert (chunks[2].location, chunks[2].defects[0].words) == ("page 3", "covered up")


async def test_long_image_is_tiled_at_full_resolution_to_its_end(read_document, tmp_path):
    image = Image.new("RGB", (800, 9000), "white")
    image.paste("blue", (0, 8950, 800, 9000))
    image.save(tmp_path / "a.png")
    tiles = [decode_image(tile) for tile in (await read_document(tmp_path / "a.png")).chunks[0].images]
    assert {tile.width for tile in tiles} == {800}
    assert max(tile.height for tile in tiles) == 2000
    assert tiles[-1].getpixel((400, tiles[-1].height - 5))[0] < 30


@pytest.mark.slow
async def test_transparency_is_rendered_grey_and_oversized_image_is_rejected(read_document, tmp_path):
    parsed = await read_document(write_file(tmp_path / "a.png", make_image_bytes(colour=(0, 0, 0, 0), mode="RGBA")))
    assert decode_image(parsed.chunks[0].images[0]).getpixel((4, 4)) == (208, 208, 208)
    with pytest.raises(UnreadableFileError, match="exceeds limit"):
        await read_document(write_file(tmp_path / "b.png", make_image_bytes(size=(13_000, 13_000), colour=0, mode="1")))


@pytest.mark.browser
async def test_html_is_rendered_at_full_height_after_running_scripts(read_document, tmp_path):
    page = '<div style="height:4000px"></div><p id=p style="background:blue;height:99px"></p>'
    page += "<script>p.append(6 * 7)</script>"
    rendered, source = (await read_document(write_file(tmp_path / "a.html", page))).chunks
    assert rendered.text == "42"
    assert source.text == page
    last_tile = decode_image(rendered.images[-1])
    assert (len(rendered.images), last_tile.getpixel((600, last_tile.height - 50))[0] < 30) == (3, True)


@pytest.mark.browser
async def test_svg_is_rendered_and_its_text_extracted(read_document, tmp_path):
    svg = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 90 90">'
    svg += '<circle cx="45" cy="45" r="30" fill="red"/><text>Dot</text></svg>'
    rendered = (await read_document(write_file(tmp_path / "a.svg", svg))).chunks[0]
    red, green, _ = decode_image(rendered.images[0]).getpixel((640, 360))
    assert (rendered.text, red > 230, green < 30) == ("Dot", True, True)


@pytest.mark.slow
async def test_video_frames_span_full_duration(read_document, tmp_path):
    parsed = await read_document(write_numbered_video(tmp_path / "a.mp4", seconds=20))
    frame_numbers = [read_frame_number(chunk.images[0]) for chunk in parsed.chunks]
    assert (len(frame_numbers), frame_numbers[0], frame_numbers[-1]) == (20, 0, 79)
    assert "no sound track" in parsed.summary


async def test_audio_is_kept_when_models_support_audio(read_document, tmp_path):
    (clip,) = (await read_document(write_sine_wave(tmp_path / "a.wav", 9000))).chunks
    assert clip.location == "sound 0:00.0-0:02.0"
    assert numpy.frombuffer(decode_samples(clip.audio), "int16").max() > 7000


async def test_missing_transcriber_raises_unless_audio_is_silent(resources, tmp_path, monkeypatch):
    monkeypatch.setattr(speech_transcription, "find_spec", lambda _: None)
    with pytest.raises(MissingToolError, match="pip install torch transformers"):
        await DocumentReader(resources).read_document(write_sine_wave(tmp_path / "a.wav", 9000))
    assert (
        "is silent" in (await DocumentReader(resources).read_document(write_sine_wave(tmp_path / "b.wav", 0))).summary
    )


async def test_archive_members_are_read_independently(read_document, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("src/main.py", "print(1)\n")
        archive.writestr("broken.pdf", "no")
    listing, code = (await read_document(tmp_path / "a.zip")).chunks
    assert "broken.pdf: It cannot be opened" in listing.text
    assert (code.location, code.text) == ("src/main.py, lines 1-1", "print(1)")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_text_is_decoded_identically_for_each_encoding(read_document, tmp_path, encoding):
    parsed = await read_document(write_file(tmp_path / "NOTES.TXT", "né\r\n二\r\n".encode(encoding)))
    assert parsed.chunks[0].text == "né\n二"


async def test_email_headers_and_body_are_decoded(read_document, tmp_path):
    message = EmailMessage()
    message["Subject"] = "会议"
    message.set_content("明天见", cte="base64")
    text = (await read_document(write_file(tmp_path / "a.eml", bytes(message)))).chunks[0].text
    assert "Subject: 会议" in text
    assert "明天见" in text


@pytest.mark.parametrize("name", ["a.docx", "a.pptx", "a.xlsx", "a.pdf", "a.png", "a.svg", "a.mp3", "a.mp4", "a.zip"])
async def test_corrupt_file_raises_unreadable_file_error_without_host_path(read_document, tmp_path, name):
    with pytest.raises(UnreadableFileError) as raised:
        await read_document(write_file(tmp_path / name, "%PDF-1.7 and nothing else"))
    assert str(tmp_path) not in str(raised.value)


async def test_package_over_unpacked_size_limit_is_rejected(read_document, tmp_path):
    path = save_document(make_word_document("x"), tmp_path / "a.docx")
    with zipfile.ZipFile(path, "a") as package:
        package.writestr("word/media/big", b"0")
        package.getinfo("word/media/big").file_size = 2_000_000_000
    with pytest.raises(UnreadableFileError, match="past the limit"):
        await read_document(path)


async def test_missing_libreoffice_raises_missing_tool_error_with_install_hint(read_document, tmp_path, monkeypatch):
    hide_libreoffice(monkeypatch, tmp_path)
    with pytest.raises(MissingToolError, match="apt-get install libreoffice"):
        await read_document(save_document(make_word_document("x"), tmp_path / "a.docx"))
