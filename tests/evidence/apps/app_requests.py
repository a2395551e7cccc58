from refuto.evidence.app_protocol import AppRequest


async def fetch_from_app(preparation, target="/", **headers):
    """One request to a fresh copy of a prepared app."""
    assert preparation.app, preparation.log
    async with preparation.app.open() as instance:
        return await instance.fetch(AppRequest("GET", target, [(k.replace("_", "-"), v) for k, v in headers.items()]))
