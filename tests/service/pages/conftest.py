import pytest
from playwright.async_api import async_playwright, expect

from refuto.evidence.browser import find_chromium


@pytest.fixture(scope="module")
async def browser():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=find_chromium())
        expect.set_options(timeout=120_000)
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser, service):
    """A page that fails the test on a script error, a Content Security Policy violation or an external request."""
    page, errors = await browser.new_page(base_url=service.url), []
    page.set_default_timeout(120_000)
    page.on("pageerror", errors.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: request.url.startswith(service.url) or errors.append(request.url))
    yield page
    await page.close()
    assert errors == []
