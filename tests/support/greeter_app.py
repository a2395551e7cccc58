"""The smallest app worth judging, for tests of what is built around the judge."""

import json

from tests.support.model_server import ScriptedReply
from tests.support.scripted_replies import ParsedRequest

HEADING_HTML = "<!doctype html><title>Greeter</title><h1>Greeter</h1>"
WORKING_HTML = HEADING_HTML + "<button onclick=\"out.textContent = 'Hello'\">Greet</button><p id=out></p>"
"""Meets both criteria. HEADING alone meets one."""


def write_task(directory, request="Make a page that greets."):
    """A task whose id is its folder's name, and which needs no model."""
    greet_steps = [{"click": {"role": "button", "name": "Greet"}}, {"expect": {"text": "Hello"}}]
    criteria = [
        {"id": "heading", "text": "There is a heading.", "steps": [{"expect": {"role": "heading", "name": "Greeter"}}]},
        {"id": "greets", "text": "The button greets.", "steps": greet_steps},
    ]
    directory.mkdir(parents=True)
    (directory / "task.yaml").write_text(json.dumps({"id": directory.name, "request": request, "criteria": criteria}))
    return directory


def write_app(directory, html):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "index.html").write_text(html)
    return directory


def respond_as_refuter(request):
    """A model that concedes everything, and is out of order for any request that holds UNJUDGEABLE."""
    return (
        ScriptedReply("Out of order.", status=400)
        if "UNJUDGEABLE" in request.text
        else ParsedRequest(request).reply_without_findings()
    )
