"""Tests for the run, batch, task and comparison pages in Chromium, on SQLite and PostgreSQL."""

import re

import pytest
from playwright.async_api import expect

from tests.support.open_ended_task import AskModelScript, make_output_files
from tests.support.page_session import sign_in
from tests.support.run_factory import make_run

pytestmark = [pytest.mark.service, pytest.mark.browser]


@pytest.fixture(scope="module")
def service(start_service, database_settings):
    with start_service(**database_settings) as service:
        yield service


def save_run(service, task, verdicts, name, **overrides):
    run = make_run(task, verdicts, submission=name, **overrides)
    return service.archive.save_run(run)


async def click_navigation_link(page, name):
    await page.get_by_role("navigation", name="Main").get_by_role("link", name=name).click()


async def test_runs_are_shown_filtered_and_sorted_by_agent_label_score_and_failure(page, service):
    for name, verdicts, agent, model in [("low", "FF", "b", "x"), ("high", "PP", "c", "x"), ("middle", "PF", "a", "y")]:
        save_run(service, "listed", verdicts, name, agent=agent, model=model)
    await sign_in(page, service, "reviewer")
    names = page.locator("a.name")
    await page.goto("/runs?task=listed")
    await expect(page.get_by_role("row", name=re.compile("^middle .* 0.50 c2 a y done"))).to_be_visible()
    for heading, expected_names in [
        ("score", ["high", "middle", "low"]),
        ("score", ["low", "middle", "high"]),
        ("agent", ["middle", "low", "high"]),
        ("failed", ["low", "middle", "high"]),
        ("model", ["low", "high", "middle"]),
    ]:
        await page.locator("th").get_by_role("link", name=heading).click()
        await expect(names).to_have_text(expected_names)
    for field, value, expected_names in [
        ("Agent", "c", ["high"]),
        ("Label", "model=x", ["high", "low"]),
        ("Min score", "0.5", ["middle", "high"]),
        ("Failed criterion", "c1", ["low"]),
    ]:
        await page.goto("/runs?task=listed")
        await page.get_by_label(field).fill(value)
        await page.keyboard.press("Enter")
        await expect(names).to_have_text(expected_names)


async def test_double_click_submits_once_with_agent(page, service):
    await sign_in(page, service, "submitter", "clicker")
    await click_navigation_link(page, "Tasks")
    await page.get_by_role("article", name="asking").get_by_role("link", name="Submit to it").click()
    content = make_output_files("twice")["outputs.jsonl"].encode()
    await page.get_by_label("Output").set_input_files({"name": "a.jsonl", "mimeType": "text/plain", "buffer": content})
    await page.get_by_label("Agent").fill("my-agent")

    async def drop_response(route):
        await route.fetch()
        await route.abort()

    await page.route("**/v1/runs", drop_response, times=1)
    await page.get_by_role("button", name="Judge it").click()
    await expect(page.get_by_text("The service cannot be reached.")).to_be_visible()
    await page.get_by_role("button", name="Judge it").dblclick()
    await page.wait_for_url("/runs/*")
    assert [run.labels for run in service.create_client("submitter", "clicker").list_runs()] == [{"agent": "my-agent"}]


async def test_batch_is_retried_and_its_rejudge_opens_on_changes(page, service, model_server):
    admin, script = service.create_client("admin"), AskModelScript()
    model_server.script = script
    batch = admin.submit_batch("asking", [make_output_files("fine"), make_output_files("DOUBT")])
    broken_batch = admin.submit_batch("asking", [make_output_files("BREAK")])
    assert [admin.wait(run_id).status for run_id in (*batch.runs, *broken_batch.runs)] == ["done", "done", "error"]
    await sign_in(page, service, "admin")
    await click_navigation_link(page, "Batches")
    await page.get_by_role("link", name=batch.id).click()
    await page.get_by_text("Judge again").click()
    await page.get_by_role("checkbox", name="compatible:harsh").check()
    await page.get_by_role("button", name="Start").click()
    await expect(page.get_by_role("heading", name="1 changed, 1 the same", exact=True)).to_be_visible()
    await expect(page.get_by_role("row", name=re.compile("ask PASS → FAIL"))).to_be_visible()

    await page.goto(f"/runs?batch={broken_batch.id}")
    await page.get_by_text("Retry 1 unjudged").click()
    async with page.expect_response("**/retry"):
        await page.get_by_role("button", name="Retry them").click()
    assert admin.get_batch(broken_batch.id).runs != broken_batch.runs


async def test_changed_check_is_shown_for_batch_and_run(page, service):
    def build_facts(passed):
        return {"checks": [{"id": "has-total", "passed": passed, "detail": ""}]}

    earlier_run = save_run(service, "checked", "P", "report", batch="before", facts=build_facts(True))
    run = make_run("checked", "P", submission="report", batch="after", facts=build_facts(False))
    service.archive.save_run(run.model_copy(update={"job": run.job.model_copy(update={"parent": earlier_run.id})}))
    await sign_in(page, service, "reviewer")
    for path in ("/batches/after/changes", f"/runs/{run.id}/changes"):
        await page.goto(path)
        await expect(page.get_by_role("row", name="Check has-total PASS → FAIL")).to_be_visible()


async def test_picker_compares_batches_with_and_without_decisions(page, service):
    save_run(service, "ranked", "PF", "one", batch="monday", agent="first")
    run = save_run(service, "ranked", "FF", "two", batch="tuesday", agent="second")
    admin = service.create_client("admin")
    admin.appeal(run.id)
    for item in list(admin.review_items(run=run.id)):
        admin.decide(item.id, "PASS")
    await sign_in(page, service, "reviewer")
    await click_navigation_link(page, "Compare")
    for batch_id in ("monday", "tuesday"):
        await page.get_by_role("checkbox", name=batch_id).check()
    await page.get_by_role("button", name="Show the leaderboard").click()
    leader = page.get_by_role("row").nth(1)
    await expect(leader).to_contain_text("first")
    await page.get_by_text("Select batches and tasks").click()
    await page.get_by_label("Apply reviewers' decisions").check()
    await page.get_by_role("button", name="Show the leaderboard").click()
    await expect(leader).to_contain_text("second")
    assert "decisions are applied" in service.run_command("compare", "--task", "ranked", "--reviewed").stdout
