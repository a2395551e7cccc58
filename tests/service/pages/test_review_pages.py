"""Tests for the review pages in Chromium, on SQLite and PostgreSQL."""

import io
import re
from itertools import count

import pytest
from PIL import Image
from playwright.async_api import expect

from refuto.archive.review_tables import review_items
from refuto.schema.evidence import EvidenceStore
from refuto.schema.run import generate_id
from refuto.submission_upload import Submission
from tests.support.open_ended_task import SECRET_QUESTION, make_output_files
from tests.support.page_session import sign_in
from tests.support.service_process import wait_until

pytestmark = [pytest.mark.service, pytest.mark.browser]

_serial_numbers = count()


@pytest.fixture(scope="module")
def service(start_service, database_settings):
    with start_service(**database_settings) as service:
        yield service


@pytest.fixture
def item(service):
    """The only unsettled item: an ask of a closed task that the refuter overturned."""
    with service.archive.engine.begin() as connection:
        connection.execute(review_items.update().values(state="settled"))
    submission = Submission(make_output_files("DOUBT"), name=f"attempt {next(_serial_numbers)}")
    run = service.create_client("submitter").judge("asking", submission)
    return next(service.create_client("reviewer").review_items(run=run.id))


def get_item(service, item):
    return next(service.create_client("reviewer").review_items(run=item.run))


def list_labels(service, item):
    labels = service.create_http_client("reviewer").get(f"/v1/review/items/{item.id}/labels").json()
    return [(label["label"], label["note"]) for label in labels]


@pytest.mark.parametrize(
    ("keys", "expected_label"),
    [
        ("12\n", ("PASS", "")),
        ("21 2 crates\n", ("FAIL", "2 crates")),
        ("says so, 1 time\n2\n", ("PASS", "says so, 1 time")),
    ],
    ids=["corrected grade", "note starts with digit", "note first"],
)
async def test_keyboard_saves_last_grade_and_whole_note(page, service, item, keys, expected_label):
    await sign_in(page, service, "reviewer")
    await page.goto(f"/review/{item.id}")
    await page.keyboard.type(keys)
    await page.wait_for_url("/review")
    assert list_labels(service, item) == [expected_label]


async def test_ask_item_shows_question_ask_and_uncited_frame(page, service, item):
    run, image = service.archive.load_run(item.run), io.BytesIO()
    Image.new("RGB", (64, 48)).save(image, "JPEG")
    frame = EvidenceStore().add_evidence(
        "frame", "At 0 s", image.getvalue(), media_type="image/jpeg", criterion=item.criterion
    )
    service.archive.blobs.put_bytes(image.getvalue())
    job = run.job.model_copy(update={"id": generate_id(), "labels": {"video": "yes"}})
    service.archive.save_run(run.model_copy(update={"id": job.id, "job": job, "evidence": (*run.evidence, frame)}))
    await sign_in(page, service, "reviewer")
    await page.goto(f"/review/{next(service.create_client('reviewer').review_items(run=job.id)).id}")
    task_region = page.get_by_role("region", name="Task")
    await expect(task_region).to_contain_text(SECRET_QUESTION)
    await expect(task_region).to_contain_text("Which crate, DOUBT?")
    await expect(task_region.get_by_role("img", name="At 0 s")).to_have_js_property("naturalWidth", 64)


async def test_only_work_on_item_leases_it_and_leaving_releases_it(page, service, item):
    await sign_in(page, service, "reviewer")
    await page.goto(f"/review/{item.id}", wait_until="networkidle")
    assert get_item(service, item).leased_to is None
    async with page.expect_response("**/lease"):
        await page.keyboard.press("1")
    assert get_item(service, item).leased_to == "reviewer"
    await page.goto("/review")
    wait_until(lambda: get_item(service, item).leased_to is None)
    await page.get_by_role("button", name="Review the next").click()
    await page.wait_for_url(f"/review/{item.id}")
    await page.keyboard.press("Alt+s")
    await page.wait_for_url("/review")
    assert (get_item(service, item).leased_to, list_labels(service, item)) == (None, [])


async def test_decision_from_stale_page_is_rejected_and_keeps_reviewed_score(page, service, item):
    await sign_in(page, service, "reviewer")
    await page.goto(f"/review/{item.id}")
    service.create_client("reviewer", "faster").decide(item.id, "PASS")
    await page.keyboard.type("1Too vague\n")
    await expect(page.get_by_text("Your grade was not saved.")).to_be_visible()
    await expect(page.get_by_label("Note")).to_have_value("Too vague")
    assert service.create_client("submitter").get_run(item.run).reviewed_scores["s_ask"] == 1


async def test_submitter_sees_state_and_outcome_of_appeal(page, service, item):
    await sign_in(page, service, "submitter")
    await page.goto(f"/runs/{item.run}")
    appeals = page.get_by_role("region", name="Appeals")
    await page.locator("summary", has_text="Appeal").click()
    await page.get_by_role("button", name="Send the appeal").click()
    await expect(appeals).to_contain_text("waiting for a reviewer")
    service.create_client("reviewer").decide(item.id, "PASS")
    await page.reload()
    await expect(appeals).to_contain_text("decided: points raised")
    assert "t1/ask" not in await page.content()
    await page.locator("summary", has_text="Appeal").click()
    await page.get_by_role("button", name="Send the appeal").click()
    await expect(page.get_by_text("nothing to review")).to_be_visible()


async def test_admin_assigns_and_filters_queue_and_imports_labels(page, service, item):
    service.get_token("reviewer", "ann")
    await sign_in(page, service, "admin")
    await page.goto("/review")
    await page.get_by_label(f"Select item {item.id}").check()
    await page.locator("summary", has_text="Assign").click()
    await page.get_by_role("checkbox", name="ann").check()
    await page.get_by_role("button", name="Assign the items").click()
    await expect(page.get_by_role("cell", name="ann", exact=True)).to_be_visible()
    await page.get_by_label("Assignee").select_option("admin")
    await page.get_by_role("button", name="Filter").click()
    await expect(page.get_by_text("No matching item is open.")).to_be_visible()
    await page.get_by_role("link", name="Progress").click()
    await expect(page.get_by_role("row", name="ann 1 0 0")).to_be_visible()

    await page.get_by_role("link", name="Import and export").click()
    content = f"run,criterion,label,reviewer,note\n{item.run},t1/ask,PASS,ann,It names the crate.\n".encode()
    await page.get_by_label("Label file").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": content})
    await page.get_by_role("button", name="Import").click()
    await expect(page.get_by_role("row", name=re.compile("ask .* open settled PASS"))).to_be_visible()
    await page.get_by_role("link", name="Agreement").click()
    await expect(page.get_by_role("heading", name="Confusion")).to_be_visible()


async def test_errors_are_worded_for_a_person(page, service, item):
    await sign_in(page, service, "submitter")
    await page.goto("/review")
    await expect(page.get_by_role("heading", name="You cannot open this page")).to_be_visible()
    await page.goto(f"/runs/{item.run}")
    await page.context.clear_cookies()
    await page.locator("summary", has_text="Appeal").click()
    await page.get_by_role("button", name="Send the appeal").click()
    await expect(page.get_by_text("You have been signed out.")).to_be_visible()
    await page.context.set_offline(True)
    await page.get_by_role("button", name="Send the appeal").click()
    await expect(page.get_by_text("The service cannot be reached.")).to_be_visible()
