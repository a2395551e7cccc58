"""Signs a browser page in to a `ServiceProcess`."""


async def sign_in(page, service, role, name=None):
    await page.goto(f"/signin#token={service.get_token(role, name)}")
    await page.wait_for_url("/runs")
