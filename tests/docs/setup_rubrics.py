"""docs/rubrics.md needs a judge, a refuter and a model that drafts criteria."""

from contextlib import contextmanager

from tests.support.model_server import ModelServer
from tests.support.scripted_replies import ParsedRequest, make_finding, make_review

DRAFTED_CRITERION = {
    "id": "summary",
    "text": "It opens with a summary.",
    "weight": "1",
    **{f"level_{level}": f"The summary covers {level} of the 4 main results." for level in range(5)},
}


def reply_to_request(request):
    if "criteria" in request.schema["properties"]:
        return {"criteria": [DRAFTED_CRITERION]}
    parsed = ParsedRequest(request)
    report_id = parsed.find_evidence_ids("text")[0]
    if parsed.role == "judge":
        return parsed.grade_all("4", report_id)
    citations = (report_id, "North sold 2,000"), (parsed.find_evidence_ids("reference")[0], "North,2300,2500")
    contradiction = make_finding("contradiction", "2", *citations, summary="North sold 2,500 units, not 2,000.")
    other_reviews = [make_review(criterion_id) for criterion_id in parsed.criteria if criterion_id != "figures"]
    return parsed.make_reply(make_review("figures", contradiction, leads=[True]), *other_reviews)


@contextmanager
def set_up_page(runner):
    with ModelServer(reply_to_request) as server:
        runner.replacements["http://127.0.0.1:8080/v1"] = server.get_base_url()
        yield
