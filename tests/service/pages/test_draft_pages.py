"""Tests for approving, editing and rejecting built tasks."""

import pytest
from playwright.async_api import async_playwright, expect

from refuto.evidence.browser import find_chromium
from refuto.harness.task_validation import Defect, ValidationReport
from refuto.harness.transcripts.draft_store import DraftStore
from refuto.rubrics.suite_loader import read_suite
from refuto.rubrics.task_loader import load_task
from tests.support.chat_logs import write_draft
from tests.support.service_process import ServiceProcess

pytestmark = pytest.mark.service

INJECTION_TEXT = "</textarea><img src=x onerror=alert(1)>\n{{ 7 * 7 }}"
ANSWERS = dict.fromkeys(["faithful", "complete", "solution_free", "safe"], "yes")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return DraftStore(tmp_path_factory.mktemp("drafts"))


@pytest.fixture(scope="module")
def service(tmp_path_factory, store):
    with ServiceProcess(tmp_path_factory.mktemp("service"), "--drafts", store.directory, "--no-worker") as service:
        yield service


def send_action(service, store, task_id, action, **fields):
    body = {"version": store.get_draft(task_id).compute_version(), **fields}
    return service.create_http_client("reviewer").post(f"/drafts/{task_id}/{action}", json=body)


def is_in_suite(store, task_id):
    write_draft(store.directory / "always-present")
    return task_id in [member.task.id for member in read_suite(store.directory)]


@pytest.mark.browser
async def test_reviewer_edits_and_approves_a_task_in_the_browser(service, store):
    directory = write_draft(store.directory / "browser", INJECTION_TEXT)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=find_chromium())
        page = await browser.new_page(base_url=service.url)
        page.set_default_timeout(120_000)
        await page.goto(f"/signin#token={service.get_token('reviewer')}")
        await page.get_by_role("link", name="Built tasks").click()
        await page.get_by_role("link", name="onerror").click()
        await page.get_by_text("Edit the task").click()
        assert await page.locator("img").count() == 0
        await page.get_by_label("Criteria, as YAML").fill("- txet: It has a blue footer.")
        await page.get_by_role("button", name="Save").click()
        await expect(page.locator("output")).to_contain_text("Did you mean 'text'?", timeout=120_000)
        await page.get_by_label("Criteria, as YAML").fill("- It has a blue footer.")
        await page.get_by_role("button", name="Save").click()
        await page.get_by_role("cell", name="It has a blue footer.").wait_for()
        for checkbox in await page.get_by_role("checkbox").all():
            await checkbox.check()
        await page.get_by_role("button", name="Approve and freeze").click()
        await page.wait_for_url("/drafts")
        await browser.close()
    task, _ = load_task(directory)
    assert (task.request, task.history[0].content) == (INJECTION_TEXT, "Make a shop.")
    assert (task.frozen, task.criteria[0].text) == (task.compute_rubric_hash(), "It has a blue footer.")
    assert store.get_draft("browser").record.decision.reviewer == "reviewer"


def test_approval_needs_all_answers_and_the_current_version(service, store):
    directory = write_draft(store.directory / "stale")
    version = store.get_draft("stale").compute_version()
    assert "all four" in send_action(service, store, "stale", "approve", **ANSWERS | {"safe": None}).text
    (directory / "baseline/index.html").write_text("<footer>The solution</footer>")
    assert "has changed" in send_action(service, store, "stale", "approve", **ANSWERS, version=version).text
    assert store.get_draft("stale").record.state == "pending" and load_task(directory)[0].frozen is None


def test_decisions_move_a_task_into_and_out_of_the_suite(service, store):
    write_draft(store.directory / "moved")
    store.record_validation("moved", ValidationReport(defects=[Defect(kind="vacuous", detail="Why.")]), "")
    assert "vacuous" in service.create_http_client("reviewer").get("/drafts?state=defective").text
    assert not is_in_suite(store, "moved")
    assert send_action(service, store, "moved", "approve", **ANSWERS).is_success and is_in_suite(store, "moved")
    assert "is frozen" in send_action(service, store, "moved", "edit", request="Other", rubric="[Other]").text
    assert send_action(service, store, "moved", "reject", note="Private.").is_success
    assert not is_in_suite(store, "moved") and load_task(store.get_draft("moved").directory)[0].frozen is None


def test_task_files_are_served_as_text_and_only_from_the_task(service, store):
    write_draft(store.directory / "files")
    (store.directory / "outside.txt").write_text("Outside")
    http = service.create_http_client("reviewer")
    assert http.get("/drafts/files/files/baseline/index.html").headers["Content-Type"].startswith("text/plain")
    assert http.get("/drafts/files/files/..%2Foutside.txt").status_code == 404
    assert http.get("/drafts/.withheld").status_code == 404
