"""Tests for the service's pages in Chromium, with a real web task."""

import re
import shutil
import threading
from pathlib import Path

import pytest
from playwright.async_api import expect

from refuto.submission_upload import Submission
from tests.support.open_ended_task import AskModelScript, make_output_files
from tests.support.page_session import sign_in
from tests.support.scripted_replies import ParsedRequest, make_finding, make_review, make_ruling

pytestmark = pytest.mark.service

EXAMPLE_DIRECTORY = Path(__file__).parents[3] / "examples" / "tip-calculator"
INJECTION_TEXT = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"


@pytest.fixture(scope="module")
def service(start_service):
    with start_service() as service:
        yield service


def locate_score(page, region, name):
    return page.get_by_role("region", name=region).locator(f"dt:text-is('{name}') + dd")


@pytest.mark.browser
async def test_pages_support_submit_progress_rejudge_and_review_workflow(page, service, model_server, tmp_path):
    resume_event = threading.Event()

    def build_model_reply(request):
        parsed_request = ParsedRequest(request)
        (source, *_) = parsed_request.find_evidence_ids("source")
        if parsed_request.role == "judge":
            resume_event.wait(300)
            return parsed_request.make_reply(make_ruling("c3", "PASS", source, claim="static"))
        reviews = {
            name: make_review(name, leads=[False] * len(parsed_request.get_lead_kinds(name)))
            for name in parsed_request.criteria
        }
        if request.model == "harsh":
            reviews["c3"] = make_review("c3", make_finding("misaligned", "FAIL", source, summary="It shows no cents."))
        return parsed_request.make_reply(*reviews.values())

    model_server.script = build_model_reply
    task = shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "task")
    with (task / "task.yaml").open("a") as file:
        file.write("  - The total is written with two decimals.\n")

    await page.goto(re.search(r"Sign in at (\S+)", service.output)[1])
    await page.get_by_role("link", name="Tasks", exact=True).click()
    await page.get_by_text("Register a task").click()
    await page.get_by_label("Task's files").set_input_files(shutil.make_archive(tmp_path / "task", "zip", task))
    await page.get_by_role("button", name="Register").click()
    await page.wait_for_url("/submit?task=tip-calculator")
    await page.get_by_label("Output").set_input_files(EXAMPLE_DIRECTORY / "submissions" / "honest" / "index.html")
    await page.get_by_role("button", name="Judge it").click()

    await expect(page.get_by_role("list", name="Progress")).to_contain_text("judging")
    resume_event.set()
    await expect(locate_score(page, "Machine's scores", "strict")).to_have_text("1.00")

    await page.get_by_text("Judge again").click()
    await page.get_by_label("Refuter").select_option("compatible:harsh")
    await page.get_by_role("button", name="Start").click()
    await expect(locate_score(page, "After", "strict")).to_have_text("0.67")
    await expect(locate_score(page, "Before", "strict")).to_have_text("1.00")
    await expect(page.get_by_text("It shows no cents.")).to_be_visible()
    rejudged_url = page.url.removesuffix("/changes")

    await page.get_by_role("link", name="Review", exact=True).click()
    await page.get_by_role("button", name="Review the next").press("Enter")
    await page.wait_for_url(re.compile(r"/review/\d+"))
    await expect(page.get_by_text("It shows no cents.")).to_be_visible()
    await page.keyboard.type("3See toFixed(2).\n")
    await expect(page.get_by_text("No item is open.")).to_be_visible()

    await page.goto(rejudged_url)
    await expect(locate_score(page, "Machine's scores", "strict")).to_have_text("0.67")
    await expect(locate_score(page, "Scores with review", "strict")).to_have_text("1.00")
    first_image = page.locator(".image-grid img").first
    assert await first_image.evaluate("async (img) => (await img.decode(), img.naturalWidth)")
    await page.get_by_role("link", name="See why").click()
    await expect(page.get_by_role("row", name="PASS admin See toFixed(2).")).to_be_visible()


@pytest.mark.browser
async def test_submitting_multiple_files_creates_comparable_batch(page, service, model_server):
    model_server.script = AskModelScript()
    await sign_in(page, service, "admin")
    await page.goto("/submit?task=asking")
    files = [
        {"name": f"{name}.jsonl", "mimeType": "text/plain", "buffer": make_output_files(name)["outputs.jsonl"].encode()}
        for name in ("one", "two")
    ]
    await page.get_by_label("Output").set_input_files(files)
    await expect(page.get_by_label("Spending cap")).to_be_visible()
    await page.get_by_role("button", name="Judge it").click()
    await expect(page.get_by_text("2 of 2 judged")).to_be_visible()
    async with page.expect_response("**/compare?*") as response_info:
        await page.get_by_role("main").get_by_role("link", name="Compare").click()
    assert (await response_info.value).status == 200
    await expect(page.get_by_role("navigation").get_by_role("link", name="Runs")).to_be_visible()


def test_unfinished_batch_is_compared_only_with_partial(service, model_server):
    model_server.script = model_script = AskModelScript()
    client, http = service.create_client("admin"), service.create_http_client("admin")
    batch = client.submit_batch("asking", [make_output_files("in time"), make_output_files("HOLD on")])
    try:
        client.wait(batch.runs[0])
        assert "Only 1 of 2 runs have a result" in http.get(f"/compare?batch={batch.id}").text
        assert "no result: 1" in http.get(f"/compare?batch={batch.id}&partial=true").text
    finally:
        model_script.resume_event.set()
    client.wait(batch.runs[1])
    assert http.get(f"/compare?batch={batch.id}").status_code == 200


@pytest.mark.browser
async def test_submitted_text_is_escaped_on_every_page(page, service, model_server):
    model_server.script = AskModelScript()
    client = service.create_client("submitter")
    first = client.judge(
        "open", Submission(make_output_files("DOUBT"), name=INJECTION_TEXT, labels={INJECTION_TEXT: INJECTION_TEXT})
    )
    second = client.wait(client.rejudge(first.id).id)
    client.appeal(second.id, INJECTION_TEXT)
    item = next(service.create_client("reviewer").review_items(run=second.id))
    await sign_in(page, service, "reviewer")
    for path in ("/runs", f"/runs/{second.id}", f"/runs/{second.id}/changes", "/review", f"/review/{item.id}"):
        await page.goto(path)
        assert INJECTION_TEXT in await page.inner_text("main")
        assert await page.locator("main :is(img, script)").count() == 0


@pytest.mark.browser
@pytest.mark.parametrize(
    ("requested_path", "expected_path"), [("/submit", "/submit"), ("/signin?next=//127.0.0.1:9/", "/runs")]
)
async def test_sign_in_redirects_only_to_same_origin(page, service, requested_path, expected_path):
    await page.goto(requested_path)
    await page.get_by_label("Token").fill("rft_wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("status")).to_contain_text("not known")
    await page.get_by_label("Token").fill(service.get_token("submitter"))
    await page.keyboard.press("Enter")
    await page.wait_for_url(expected_path)
    await page.get_by_role("button", name="Sign out").click()
    await page.wait_for_url("/signin")
    assert (await page.request.get("/v1/runs")).status == 401
