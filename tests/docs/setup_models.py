"""A scripted judge that runs one witness and passes the criterion, and a refuter that reports no findings."""

from contextlib import contextmanager

from tests.support.model_server import ModelServer
from tests.support.scripted_replies import ParsedRequest

WITNESS = """
steps:
  - fill: {label: Bill, value: "80"}
  - click: {role: button, name: Calculate}
  - expect: {text: "Total: $92.00"}
"""


def make_reply(request):
    parsed_request = ParsedRequest(request)
    if parsed_request.role == "refuter":
        return parsed_request.reply_without_findings()
    if parsed_request.turn_index == 0:
        return parsed_request.make_reply(requests=[{"action": "witness", "criterion": "c1", "body": WITNESS}])
    return parsed_request.grade_all("PASS", parsed_request.find_evidence_ids("trace")[-1], claim="interactive")


@contextmanager
def set_up_page(runner):
    with ModelServer(make_reply) as server:
        runner.replacements["http://127.0.0.1:8080/v1"] = server.get_base_url()
        yield
