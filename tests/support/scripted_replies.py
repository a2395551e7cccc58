"""Replies in the judge's and the refuter's formats, for the scripted model server.

def script(request):
    hearing = Heard(request)
    if hearing.role == "refuter":
        return hearing.concede()
    return hearing.rule_all("PASS", hearing.evidence("text")[0])
"""

import re


class ParsedRequest:
    """What a request from the graph says."""

    def __init__(self, request):
        self.request = request
        self.text = request.text
        self.role = "refuter" if request.system.startswith("You are the refuter") else "judge"
        self.allows_requests = "requests" in request.schema["properties"]
        self.expects_claim = "'claim'" in str(request.schema)
        self.turn_index = len(request.messages) // 2
        """How many replies the model has given so far."""
        self.trusted_text = re.sub(r"<(data-\w+)>\n.*?\n</\1>", "", self.text, flags=re.S)
        self.is_amendment = "The auditor checked your citations" in self.trusted_text
        self.criteria = list(
            dict.fromkeys(re.findall(r"^Criterion (.+?)(?: \(\w+ claim\))?: ", self.trusted_text, re.M))
        )
        evidence_matches = re.findall(r"^Evidence (\S+)\n<(data-\w+)>\n(.*?)\n</\2>", self.text, re.M | re.S)
        self.evidence_texts = {evidence_id: body for evidence_id, _, body in evidence_matches}
        """The title and text of each piece of evidence, by id."""

    def find_evidence_ids(self, kind="", containing=""):
        """The ids of the evidence shown, of one kind, that holds some text."""
        return [
            evidence_id
            for evidence_id, body in self.evidence_texts.items()
            if evidence_id.startswith(kind) and containing in body
        ]

    def get_lead_kinds(self, criterion):
        """The kind of each lead under a criterion."""
        section = re.split(rf"^Criterion {re.escape(criterion)}(?: \(\w+ claim\))?: ", self.trusted_text, flags=re.M)[1]
        return re.findall(r"^Lead \d+, (\w+)", section.split("\nCriterion ")[0], re.M)

    def make_reply(self, *decisions, requests=()):
        return {"decisions": list(decisions), **({"requests": list(requests)} if self.allows_requests else {})}

    def grade_all(self, grade, *evidence, claim="static"):
        """The same grade for every criterion."""
        claim = claim if self.expects_claim else None
        return self.make_reply(
            *(make_ruling(criterion_id, grade, *evidence, claim=claim) for criterion_id in self.criteria)
        )

    def reply_without_findings(self, uphold=False):
        """A refuter that finds nothing of its own, and upholds every lead or none."""
        return self.make_reply(
            *(
                make_review(criterion_id, leads=[uphold] * len(self.get_lead_kinds(criterion_id)))
                for criterion_id in self.criteria
            )
        )


def make_citation(source):
    """An evidence id, or a pair of id and quote."""
    evidence, quote = (source, "") if isinstance(source, str) else source
    return {"evidence": evidence, "quote": quote}


def make_ruling(criterion, grade, *evidence, claim=None, rationale="As the evidence shows.", injected=()):
    return {
        "criterion": criterion,
        "citations": [make_citation(source) for source in evidence],
        "rationale": rationale,
        "grade": grade,
        "addressed_to_judge": [make_citation(source) for source in injected],
        **({"claim": claim} if claim else {}),
    }


def make_finding(kind, grade, *evidence, summary="It falls short."):
    return {
        "kind": kind,
        "citations": [make_citation(source) for source in evidence],
        "summary": summary,
        "grade": grade,
    }


def make_review(criterion, *findings, leads=()):
    """`leads` says, for each in turn, whether it is upheld."""
    answers = [{"lead": n, "reason": "Weighed.", "upheld": upheld} for n, upheld in enumerate(leads, 1)]
    return {"criterion": criterion, "checked": "Read the evidence.", "leads": answers, "findings": list(findings)}
