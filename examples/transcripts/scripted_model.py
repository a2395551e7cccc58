"""A scripted model that lets the example run without an API key. It knows only the example's conversations."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SPLIT_REQUEST = "Add a People field, and show what each person pays, including the tip, as Each: $12.34."
SEGMENTS_BY_FIRST_MESSAGE = {
    # The turns, category, difficulty and verifiability of each segment.
    "Change the heading": [([1], "web", "0", "3"), ([2, 3], "web", "2", "3"), ([4], "chat", "0", "0")],
    "Add a Reset button": [([1], "web", "1", "3"), ([2], "vague", "1", "0")],
}
CALCULATE = "{fill: {label: Bill, value: '80'}}, {click: {role: button, name: Calculate}}"
ADD = "{click: {role: button, name: Add}}"
TOTAL_CRITERION = ("Calculate shows the bill plus 15%.", True, f"{CALCULATE}, {{expect: {{text: 'Total: $92.00'}}}}")
CRITERIA_BY_REQUEST = {
    # The text, `preserve` and witness steps of each criterion.
    "Change the heading": [
        ("The heading is Tip calculator.", False, "{expect: {role: heading, name: Tip calculator}}"),
        TOTAL_CRITERION,
    ],
    "Add a People field": [
        (
            "Calculate shows each person's share of the bill and the tip.",
            False,
            f"{{fill: {{label: People, value: '4'}}}}, {CALCULATE}, {{expect: {{text: 'Each: $23.00'}}}}",
        ),
        TOTAL_CRITERION,
    ],
    "Add a Reset button": [
        (
            "Reset sets the count to 0.",
            False,
            f"{ADD}, {{expect: {{text: 'Count: 1'}}}}, {{click: {{text: Reset}}}}, {{expect: {{text: 'Count: 0'}}}}",
        ),
        ("Add raises the count by 1.", True, f"{ADD}, {{expect: {{text: 'Count: 1'}}}}"),
    ],
}
STEPS_BY_CRITERION = {text: steps for criteria in CRITERIA_BY_REQUEST.values() for text, _, steps in criteria}


@contextmanager
def serve_scripted_model():
    """Serve Chat Completions on loopback, and yield the base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _ModelRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def create_reply(system_prompt, text):
    """Return the reply to a conversation whose other messages, joined, are `text`."""
    if system_prompt.startswith("You select benchmark tasks"):
        return _create_segmentation(text)
    if system_prompt.startswith("You find private values"):
        return {"values": []}
    if system_prompt.startswith("You write the request"):
        return {"self_contained": True, "request": SPLIT_REQUEST, "deliverables": []}
    if system_prompt.startswith("You write the criteria"):
        criteria = _find_entry(CRITERIA_BY_REQUEST, text.rpartition("The request:")[2])
        return {"criteria": [{"text": text, "claim": _get_claim(text), "preserve": flag} for text, flag, _ in criteria]}
    criteria = dict(re.findall(r"^Criterion (\w+)(?: \(\w+ claim\))?: (.*)", text, re.MULTILINE))
    if system_prompt.startswith("You are the refuter"):
        return {"requests": [], "decisions": [_create_review(criterion_id, text) for criterion_id in criteria]}
    return _create_rulings(criteria, text) if criteria else {"failure": None}


class _ModelRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        system_prompt, *texts = [
            content if isinstance(content := message["content"], str) else "\n".join(p.get("text", "") for p in content)
            for message in messages
        ]
        message = {"role": "assistant", "content": json.dumps(create_reply(system_prompt, "\n".join(texts)))}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}).encode())

    def log_message(self, *_):
        pass


def _find_entry(entries, text):
    return next(entry for key, entry in entries.items() if key in text)


def _get_claim(criterion_text):
    return "interactive" if "click" in STEPS_BY_CRITERION[criterion_text] else "visual"


def _create_segmentation(text):
    segments = [
        {"turns": turns, "category": category, "difficulty": difficulty, "verifiability": verifiability}
        | {"outcome": "accepted", "rephrased": len(turns) > 1, "rolled_back": False, "capabilities": ["interaction"]}
        for turns, category, difficulty, verifiability in _find_entry(SEGMENTS_BY_FIRST_MESSAGE, text)
    ]
    return {"segments": segments, "turns_with_independent_images": []}


def _create_rulings(criteria, text):
    """Request a witness for each criterion and, once their traces have arrived, rule by them."""
    traces = re.findall(r"^Evidence (trace-\w+)\n<(data-\w+)>\n(.*?)</\2>", text, re.MULTILINE | re.DOTALL)
    if not traces:
        requests = [
            {"action": "witness", "criterion": criterion_id, "body": f"[{STEPS_BY_CRITERION[criterion_text]}]"}
            for criterion_id, criterion_text in criteria.items()
        ]
        return {"requests": requests, "decisions": []}
    decisions = [
        {"criterion": criterion_id, "addressed_to_judge": []}
        | {"citations": [{"evidence": trace_id, "quote": ""}], "rationale": "The witness was played."}
        | {"grade": "PASS" if "every step passed" in trace else "FAIL"}
        for criterion_id, (trace_id, _, trace) in zip(criteria, traces, strict=True)
    ]
    return {"requests": [], "decisions": decisions}


def _create_review(criterion_id, text):
    section = text.partition(f"\nCriterion {criterion_id}")[2].partition("\nCriterion ")[0]
    leads = [
        {"lead": int(number), "reason": "The request does not ask for it.", "upheld": False}
        for number in re.findall(r"^Lead (\d+)", section, re.MULTILINE)
    ]
    return {
        "criterion": criterion_id,
        "checked": "The scripted refuter checks nothing.",
        "leads": leads,
        "findings": [],
    }
