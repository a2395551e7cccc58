"""Tests for the review item page of a web task: the running app, the replay, the downloads and the judge's inputs."""

import io
import json
import zipfile

import pytest
from PIL import Image
from playwright.async_api import expect
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from refuto.service.auth_tokens import derive_key
from tests.support.page_session import sign_in
from tests.support.scripted_replies import ParsedRequest

pytestmark = [pytest.mark.service, pytest.mark.browser]

TASK_YAML = """
id: form
request: Greet the user by name.
history: [{role: user, content: Make it friendly.}]
attachments: [mockup.png]
viewport: {width: 600, height: 400}
criteria:
  - id: greeting
    text: Greet shows a greeting.
    steps:
      - fill: {label: Name, value: Ada}
      - click: {role: button, name: Greet}
      - expect: {text: "Hello, Ada"}
"""
APP_HTML = """<!doctype html><meta charset=utf-8>
<style>body > * { display: block; box-sizing: border-box; width: 200px; height: 40px } body { margin: 0 }</style>
<input aria-label=Name id=field>
<button onclick="setTimeout(() => alert(`Hi, ${field.value}`), 200); document.body.style.background = 'lime'">
  Greet</button>
<select onchange="alert(`Size ${this.value}`)"><option>small<option>large</select>
<input type=file onchange="this.files[0].text().then(alert)">
<a download=notes.txt href="data:text/plain,saved">Save</a>
<button onclick="fetch('SERVICE_URL/healthz', {mode: 'no-cors'}).then(() => alert('reached'), () => alert('refused'))">
  Call</button>
<button onclick="alert(confirm('Sure?'))">Confirm</button>
"""


@pytest.fixture(scope="module")
def service(start_service, database_settings):
    with start_service(**database_settings, app_sessions=1) as service:
        yield service


@pytest.fixture(scope="module")
def item(service, model_server):
    model_server.script = lambda request: ParsedRequest(request).reply_without_findings()
    image, admin = io.BytesIO(), service.create_client("admin")
    Image.new("RGB", (80, 60), "teal").save(image, "PNG")
    admin.register_task({"task.yaml": TASK_YAML, "mockup.png": image.getvalue()})
    run = admin.judge("form", {"index.html": APP_HTML.replace("SERVICE_URL", service.url), "docs/é.txt": "notes"})
    admin.appeal(run.id)
    return next(admin.review_items(run=run.id))


async def click_app_row(page, index):
    await page.get_by_role("img", name="The running app").click(position={"x": 30, "y": 20 + 40 * index})


async def read_download(page, link):
    async with page.expect_download() as download_info:
        await link.click()
    return (await (await download_info.value).path()).read_bytes()


async def test_reviewer_replays_witness_and_operates_isolated_app(page, service, item):
    await sign_in(page, service, "reviewer")
    await page.goto(f"/review/{item.id}")
    log = page.get_by_role("list", name="App log")
    await page.get_by_role("button", name="Replay the witness").click()
    await expect(log).to_contain_text("Result: failed at step 3")
    await expect(page.get_by_text("Running.")).to_be_visible()
    await page.wait_for_function(
        "() => document.querySelector('canvas').getContext('2d').getImageData(400, 300, 1, 1).data[2] < 30"
    )

    await page.get_by_role("button", name="Try the app").click()
    await expect(page.get_by_text("Running.")).to_be_visible()
    await click_app_row(page, 0)
    await page.keyboard.type("Zoë 3s")
    await click_app_row(page, 1)
    await expect(log).to_contain_text("Hi, Zoë 3s")
    assert await page.locator("[name=grade]:checked").count() == 0

    await click_app_row(page, 2)
    await page.get_by_role("button", name="large").click()
    await expect(log).to_contain_text("Size large")
    await click_app_row(page, 3)
    await expect(page.get_by_label("asks for a file")).to_be_visible()
    await page.get_by_label("asks for a file").set_input_files(
        {"name": "a.txt", "mimeType": "text/plain", "buffer": b"uploaded text"}
    )
    await expect(log).to_contain_text("uploaded text")
    await click_app_row(page, 4)
    assert await read_download(page, page.get_by_role("link", name="Save notes.txt")) == b"saved"
    await click_app_row(page, 5)
    await expect(log).to_contain_text("(accepted): refused")
    await page.get_by_label("Dialogs").select_option("dismiss")
    await click_app_row(page, 6)
    await expect(log).to_contain_text("(dismissed): false")
    assert len(page.frames) == 1


async def test_item_shows_history_and_attachments_and_offers_downloads(page, service, item):
    await sign_in(page, service, "reviewer")
    await page.goto(f"/review/{item.id}")
    await expect(page.get_by_role("region", name="Task")).to_contain_text("Make it friendly.")
    await expect(page.get_by_role("img", name="mockup.png")).to_be_visible()
    attachment_link = page.get_by_role("link", name="mockup.png", exact=True).first
    assert Image.open(io.BytesIO(await read_download(page, attachment_link))).size == (80, 60)
    assert await read_download(page, page.get_by_role("link", name="docs/é.txt").first) == b"notes"
    package = zipfile.ZipFile(io.BytesIO(await read_download(page, page.get_by_role("link", name="Download all"))))
    assert package.namelist() == ["docs/", "docs/é.txt", "index.html"]
    await page.goto(f"/runs/{item.run}")
    assert b"Greet shows a greeting." in await read_download(page, page.get_by_role("link", name="Report"))
    http = service.create_http_client("reviewer")
    assert http.get(f"/v1/runs/{item.run}/files?path=missing.txt").status_code == 404


def connect_to_app(service, item, role, csrf_token=None):
    session = service.create_http_client(role).post("/v1/session").cookies["refuto_session"] if role else ""
    return connect(
        f"{service.url.replace('http', 'ws')}/v1/runs/{item.run}/app",
        subprotocols=[csrf_token or derive_key(session, "csrf")],
        additional_headers={"Cookie": f"refuto_session={session}"},
        proxy=None,
    )


@pytest.mark.parametrize(("role", "csrf_token"), [(None, None), ("submitter", None), ("reviewer", "wrong")])
async def test_app_session_needs_reviewer_session_and_csrf_token(service, item, role, csrf_token):
    with pytest.raises(InvalidStatus, match="403"):
        await connect_to_app(service, item, role, csrf_token)


async def test_session_above_limit_ends_with_reason(service, item):
    async with connect_to_app(service, item, "reviewer") as first_socket:
        assert (await first_socket.recv()).startswith(b"\xff\xd8")
        async with connect_to_app(service, item, "admin") as second_socket:
            assert "No more apps can run" in json.loads(await second_socket.recv())["text"]
