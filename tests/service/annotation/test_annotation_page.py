"""Builds datasets with the annotation page in Chromium, then validates, rolls out and scores them."""

import io
import json
import re
import subprocess
from fractions import Fraction

import av
import httpx2
import pytest
from PIL import Image, ImageStat
from playwright.async_api import async_playwright, expect

from refuto.evidence.browser import find_chromium
from tests.support.cli_runner import CLI_COMMAND, run_cli
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.browser

FRAME_SIZE, FPS, DURATION_S, CARD_SIZE = (320, 180), 10, 12, 60
MARKUP_TEXT = "The one at the top <img src=x onerror=alert(1)>"
PROPOSALS = {
    "asks": [{"text": "Show the card on the left.", "is_correct": True}, {"text": MARKUP_TEXT, "is_correct": False}],
    "answers": [{"text": "Stripes", "is_correct": True}, {"text": "Dots", "is_correct": False}],
}


def get_card_boxes(time_s):
    """Return the pixel boxes of a card that moves down, and of a stationary card."""
    top = 10 + round(8 * time_s)
    return (40, top, 40 + CARD_SIZE, top + CARD_SIZE), (220, 60, 220 + CARD_SIZE, 60 + CARD_SIZE)


def write_card_video(path):
    card = Image.frombytes("L", (10, 1), bytes([0, 255] * 5)).resize((CARD_SIZE, CARD_SIZE), Image.Resampling.NEAREST)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libvpx", rate=FPS)
        stream.codec_context.width, stream.codec_context.height = FRAME_SIZE
        for index in range(FPS * DURATION_S):
            image = Image.new("RGB", FRAME_SIZE, "gray")
            for box in get_card_boxes(index / FPS):
                image.paste(card, box)
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = index, Fraction(1, FPS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def list_sharp_cards(jpeg, time_s):
    image = Image.open(io.BytesIO(jpeg)).convert("L")
    return [ImageStat.Stat(image.crop(box)).stddev[0] > 60 for box in get_card_boxes(time_s)]


@pytest.fixture
def model_server():
    with ModelServer(lambda _: PROPOSALS) as server:
        yield server


@pytest.fixture
def page_url(tmp_path, model_server):
    command = [*CLI_COMMAND, "askstream", "annotate", "data", *model_server.get_cli_args()]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


@pytest.fixture
async def page(page_url):
    """A page that fails the test on a script error, a dialog or a Content Security Policy violation."""
    async with async_playwright() as playwright:
        browser, errors = await playwright.chromium.launch(executable_path=find_chromium()), []
        page = await browser.new_page(viewport={"width": 1400, "height": 1000})
        expect.set_options(timeout=60_000)
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        await page.goto(page_url)
        yield page
        await browser.close()
    assert errors == []


async def click_button(page, name):
    await page.get_by_role("button", name=name, exact=True).first.click()


async def add_video(page, subtask, path):
    await page.get_by_label("Subtask of the new video").select_option(subtask)
    await page.get_by_label("Add a video").set_input_files(path)
    await expect(page.get_by_label("Video", exact=True)).to_have_value(f"{subtask}_{path.stem}")
    await seek_to_frame(page, 0)


async def seek_to_frame(page, index):
    await page.get_by_label("Frame index").fill(str(index))
    await expect(page.get_by_role("img", name="Frame")).to_have_attribute("aria-busy", "false")


async def drag_box(page, box):
    bounds = await page.get_by_role("img", name="Frame").bounding_box()
    left, top, right, bottom = (value * bounds["width"] / FRAME_SIZE[0] for value in box)
    await page.mouse.move(bounds["x"] + left, bounds["y"] + top)
    await page.mouse.down()
    await page.mouse.move(bounds["x"] + right, bounds["y"] + bottom)
    await page.mouse.up()


async def mark_frames(page, indices_by_mark):
    for mark, index in indices_by_mark.items():
        await seek_to_frame(page, index)
        await click_button(page, f"Mark {mark}")


async def export_video(page, expected_message):
    await click_button(page, "Export")
    await expect(page.get_by_role("status")).to_contain_text(expected_message)


async def test_dataset_from_fresh_video_validates_rolls_out_and_scores(page, model_server, tmp_path):
    await add_video(page, "KVEM", write_card_video(tmp_path / "cards.webm"))
    for box in get_card_boxes(0):
        await drag_box(page, box)
        await click_button(page, "Blur the selection")
    await seek_to_frame(page, 119)
    await drag_box(page, get_card_boxes(11.9)[0])
    await click_button(page, "Move to the selection at this frame")
    await click_button(page, "Add a turn")
    await page.get_by_label("Question").fill("When the card is level with the other, what is on it?")
    await page.get_by_label("A correct ask reveals").select_option("Region 1")
    await mark_frames(page, {"Query": 10, "Ask end": 99})
    await seek_to_frame(page, 49)
    for key in ("Shift+ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        await page.keyboard.press(key)
    await click_button(page, "Mark Ask start")
    await click_button(page, "Draft options with the model")
    await expect(page.get_by_label("Ask 2", exact=True)).to_have_value(MARKUP_TEXT)
    await export_video(page, "confirm or remove each model-drafted ask option")
    await page.screenshot(path=tmp_path / "unconfirmed.png")
    await page.reload()
    for _ in range(4):
        await click_button(page, "Confirm")
    await export_video(page, "Exported KVEM_cards")

    (turn,) = json.loads((tmp_path / "data/KVEM/KVEM.json").read_text())["cases"][0]["turns"]
    assert turn["windows"] == {
        "waiting": {"start_s": 1, "end_s": 6, "start_frame": 10, "end_frame": 60},
        "asking": {"start_s": 6, "end_s": 10, "start_frame": 60, "end_frame": 100},
        "answering": None,
    }
    assert "1 turn: 0 errors" in run_cli("askstream", "validate", "data", cwd=tmp_path).stdout
    sharp_cards_by_time = {}

    def ask_at_6_s_and_answer_when_sharp(request):
        time_s = int(re.search(r"^Time: (\d+)", request.text, re.M)[1])
        sharp_cards_by_time[time_s] = list_sharp_cards(request.images[-1], time_s)
        verb, text = ("ANSWER", "Stripes") if sharp_cards_by_time[time_s][0] else ("ASK", "Show the card on the left")
        return "<WAIT>" if time_s < 6 else f"<{verb}:{re.search(rf'^(.). {text}', request.text, re.M)[1]}>"

    model_server.script = ask_at_6_s_and_answer_when_sharp
    model_flags = ["--agent-model", "compatible:m", "--agent-base-url", model_server.get_base_url()]
    run_cli("askstream", "run", "data", "--out", "out", *model_flags, cwd=tmp_path)
    assert sharp_cards_by_time == {**{time_s: [False, False] for time_s in range(1, 7)}, 7: [True, False]}
    result = run_cli("askstream", "score", "data", "--outputs", "out/outputs.jsonl", "--json", cwd=tmp_path)
    assert [json.loads(result.stdout)["overall"][name] for name in ("s_ask", "s_ans")] == pytest.approx([5 / 6, 1])


async def test_item_images_are_cropped_from_frames_or_uploaded(page, tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    await page.get_by_label("Add a video").set_input_files(tmp_path / "notes.mp4")
    await expect(page.get_by_role("status")).to_contain_text("notes.mp4 cannot be read as a video")
    await add_video(page, "UPM", write_card_video(tmp_path / "cards.webm"))
    await click_button(page, "Add a turn")
    await page.get_by_label("Question").fill("Which card suits me?")
    await page.get_by_label("Reply to a correct ask").fill("I like stripes.")
    await mark_frames(page, {"Ask start": 0, "Ask end": 39, "Answer start": 60, "Answer end": 119})
    for kind, texts in {"Ask": ["Pattern?", "Size?"], "Answer": ["Striped", "Red"]}.items():
        for number, text in enumerate(texts, 1):
            await click_button(page, f"Add an {kind.lower()} option")
            await page.get_by_label(f"{kind} {number}", exact=True).fill(text)
    await export_video(page, "an image of each answer option")
    await drag_box(page, get_card_boxes(0)[1])
    await click_button(page, "Use selection")
    await expect(page.locator(".thumbnail")).to_have_count(1)
    Image.new("RGB", (30, 20), "red").save(tmp_path / "red.png")
    await page.get_by_label("Image file").nth(1).set_input_files(tmp_path / "red.png")
    await expect(page.locator(".thumbnail")).to_have_count(2)
    await export_video(page, "Exported UPM_cards")
    await page.screenshot(path=tmp_path / "items.png")

    (turn,) = json.loads((tmp_path / "data/UPM/UPM.json").read_text())["cases"][0]["turns"]
    sizes = [
        Image.open(tmp_path / "data/UPM" / uri).size for uri in turn["metadata"]["source_metadata"]["option_images"]
    ]
    sizes_by_text = {option["text"]: size for option, size in zip(turn["answer"]["options"], sizes, strict=True)}
    assert sizes_by_text == {"Striped": pytest.approx((CARD_SIZE, CARD_SIZE), abs=1), "Red": (30, 20)}
    assert turn["windows"]["answering"]["end_s"] == DURATION_S

    await seek_to_frame(page, 110)
    await click_button(page, "Play")
    await expect(page.locator("#position")).to_have_text("11.900 s, frame 119")


def test_api_requires_token_and_file_names_without_paths(page_url, tmp_path):
    base_url, _, token = page_url.partition("/#token=")
    with httpx2.Client(base_url=base_url, trust_env=False) as client:
        upload = {"params": {"subtask": "WUQ", "name": "../escaped.mp4"}, "content": b"data"}
        assert [client.get("/api/videos").status_code, client.post("/api/videos", **upload).status_code] == [401, 401]
        client.headers["Authorization"] = f"Bearer {token}"
        assert [client.get("/api/videos").json(), client.post("/api/videos", **upload).status_code] == [[], 422]
    assert list((tmp_path / "data").iterdir()) == []
