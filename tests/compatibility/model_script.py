"""The `ModelServer` script that answered the model requests of the released store."""

import json

from tests.support.scripted_replies import ParsedRequest, make_finding, make_review, make_ruling


def create_reply(request):
    """Return a deterministic reply to an agent, attribution, judge or refuter request."""
    if request.model == "agent":
        return "Continue."
    properties = request.schema["properties"]
    if "body" in properties:
        return {"body": json.dumps({"items": [1]})}
    if "faults_account_for" in properties:
        return {"reason": "The copy is incomplete.", "failure": "wrong_implementation", "faults_account_for": "none"}
    parsed_request = ParsedRequest(request)
    if parsed_request.role == "refuter":
        return create_refuter_reply(parsed_request)
    if evidence_ids := parsed_request.find_evidence_ids("ask-") + parsed_request.find_evidence_ids("answer-"):
        return parsed_request.grade_all("PASS", evidence_ids[0])
    if evidence_ids := parsed_request.find_evidence_ids("source"):
        return parsed_request.grade_all("PASS", evidence_ids[0])
    evidence_id = parsed_request.find_evidence_ids("text")[0]
    grades = {"figures": "3", "layout": "4", "complete": "2"}
    return parsed_request.make_reply(*(make_ruling(key, grades[key], evidence_id) for key in parsed_request.criteria))


def create_refuter_reply(parsed_request):
    """Uphold each lead except `state_lost`. Lower `layout` if it has a lead, so its score depends on document marks."""
    reviews = []
    for criterion_id in parsed_request.criteria:
        upheld_flags = [kind != "state_lost" for kind in parsed_request.get_lead_kinds(criterion_id)]
        findings = []
        if criterion_id == "layout" and upheld_flags:
            findings.append(make_finding("overflow", "2", parsed_request.find_evidence_ids("text")[0]))
        reviews.append(make_review(criterion_id, *findings, leads=upheld_flags))
    return parsed_request.make_reply(*reviews)
