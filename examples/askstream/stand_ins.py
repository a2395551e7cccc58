"""A scripted adapter and judge that let the example run without a model. Their scores are not meaningful."""

import io
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from dataset import TURNS_BY_SUBTASK, TYPE_ONE_SUBTASKS
from drawings import LAMP_POSITION, ROUND_SECONDS
from PIL import Image

ERRORS_BY_SUBTASK = {"KVEM": "E-ASK", "VIM": "W-ASK", "ICM": "M-ASK", "AUQ": "E-ANS", "WUQ": "W-ANS", "UPM": "M-ANS"}
"""The error that `LampWatcher` makes in each subtask's second turn."""


class LampWatcher:
    """A streaming model adapter that reads only the lamp's colour, and takes its outputs from `TURNS_BY_SUBTASK`."""

    def __init__(self):
        self.reset()

    def observe(self, t, jpeg, source):
        if source == "stream":
            red, green, _ = Image.open(io.BytesIO(jpeg)).getpixel(LAMP_POSITION)
            self.timestamp, self.is_green = t, green > red + 60

    def decide(self, prompt):
        question_text = prompt.rpartition("Question:")[2]
        subtask, turn_spec = next(
            (subtask, turn_spec)
            for subtask, turn_spec in TURNS_BY_SUBTASK.items()
            if turn_spec["question"] in question_text
        )
        error = ERRORS_BY_SUBTASK.get(subtask) if self.timestamp >= ROUND_SECONDS else None
        if "has been delivered" not in prompt:
            is_ask_due = self.is_green if subtask in TYPE_ONE_SUBTASKS else self.timestamp % ROUND_SECONDS >= 2
            if (is_ask_due and error != "M-ASK") or error == "E-ASK" or "moment to ask" in prompt:
                is_wrong = error == "W-ASK" and "not the right ask" not in prompt and "the right ask is" not in prompt
                return format_action("ASK", turn_spec["asks"][is_wrong], prompt)
        elif (self.is_green and error != "M-ANS") or error == "E-ANS" or "moment to answer" in prompt:
            return format_action("ANSWER", turn_spec.get("reminder") or turn_spec["answers"][error == "W-ANS"], prompt)
        return "<WAIT>"

    def reset(self):
        self.timestamp, self.is_green = 0, False

    def close(self):
        pass


def format_action(verb, text, prompt):
    """Return the action `verb` with the option letter of `text` if `prompt` lists it, and otherwise with `text`."""
    option = re.search(rf"^([A-Z])\. {re.escape(text)}$", prompt, re.MULTILINE)
    return f"<{verb}:{option[1] if option else text}>"


@contextmanager
def serve_scripted_judge():
    """Serve a Chat Completions judge on loopback, and yield its URL. It passes only the correct asks and answers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _JudgeRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


class _JudgeRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        content = messages[-1]["content"]
        text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
        is_refuter = "Try to break the credit" in text
        decision = {"criterion": re.search(r"^Criterion (\S+)", text, re.MULTILINE)[1]}
        decision |= _build_review(text) if is_refuter else _build_ruling(text)
        message = {"role": "assistant", "content": json.dumps({"decisions": [decision]})}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}).encode())

    def log_message(self, *_):
        pass


def _build_ruling(text):
    evidence_id, output = re.search(r"^Evidence ((?:ask|answer)-\w+)\n.*\n.*\n\n(.*)", text, re.MULTILINE).groups()
    is_correct = any(
        output in [*turn_spec["asks"][:1], *turn_spec["answers"][:1]] for turn_spec in TURNS_BY_SUBTASK.values()
    )
    return {
        "citations": [{"evidence": evidence_id, "quote": output}],
        "rationale": f"The stand-in judge {'has' if is_correct else 'does not have'} this among its correct lines.",
        "grade": "PASS" if is_correct else "FAIL",
        "addressed_to_judge": [],
    }


def _build_review(text):
    leads = [
        {"lead": int(number), "reason": "It is a correct line.", "upheld": False}
        for number in re.findall(r"\nLead (\d+)", text)
    ]
    return {"checked": "The stand-in refuter checks nothing.", "leads": leads, "findings": []}
