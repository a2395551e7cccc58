"""docs/askstream.md needs a judge for open-ended mode. This one accepts every ask and answer."""

from contextlib import contextmanager

from tests.support.model_server import ModelServer
from tests.support.scripted_replies import ParsedRequest


def reply_to_request(request):
    parsed = ParsedRequest(request)
    if parsed.role == "refuter":
        return parsed.reply_without_findings()
    return parsed.grade_all("PASS", *parsed.find_evidence_ids("ask-"), *parsed.find_evidence_ids("answer-"))


@contextmanager
def set_up_page(runner):
    with ModelServer(reply_to_request) as server:
        runner.replacements["http://127.0.0.1:8080/v1"] = server.get_base_url()
        yield
