"""The cheapest task that needs a judge and a refuter: one open-ended ask, with no video to decode."""

import json
import threading

from tests.support.model_server import ScriptedReply
from tests.support.scripted_replies import ParsedRequest, make_finding, make_review

SECRET_QUESTION = "Where is the zorblat?"
"""Part of the criterion, which a submitter must not learn."""


def make_task_files(task_id="asking", question=SECRET_QUESTION):
    windows = {"waiting": None, "asking": {"start_s": 0, "end_s": 5}, "answering": {"start_s": 5, "end_s": 10}}
    turn = {
        "turn_id": "t1",
        "query": {"text": question},
        "windows": windows,
        "ask": {"reference_text": "Which crate?"},
        "answer": {"reference_text": "By the door."},
    }
    video = {"video_id": "v1", "media": {"uri": "v1.mp4", "duration_s": 10}, "turns": [turn]}
    return {
        "task.yaml": f"id: {task_id}\nmode: open-ended\nasks: ICM.json\n",
        "ICM.json": json.dumps({"schema_version": "pvb.streaming_dataset.v2", "subset": "ICM", "cases": [video]}),
    }


def make_output_files(text):
    return {"outputs.jsonl": json.dumps({"video_id": "v1", "t": 0, "text": f"<ASK:Which crate, {text}?>"})}


class AskModelScript:
    """Passes every ask, except as its words say.

    With DOUBT the refuter overturns it, with BREAK the model fails, and with HOLD it waits for `go`. The model named
    `harsh` fails everything.
    """

    def __init__(self):
        self.resume_event = threading.Event()

    def __call__(self, request):
        parsed = ParsedRequest(request)
        (ask_id,) = parsed.find_evidence_ids("ask")
        ask_text = parsed.evidence_texts[ask_id]
        if "HOLD" in ask_text:
            self.resume_event.wait(300)
        if "BREAK" in ask_text:
            return ScriptedReply(f"Cannot judge {SECRET_QUESTION}", status=400)
        if parsed.role == "judge":
            return parsed.grade_all("FAIL" if request.model == "harsh" else "PASS", ask_id)
        if "DOUBT" in ask_text:
            return parsed.make_reply(make_review(parsed.criteria[0], make_finding("generic", "FAIL", ask_id)))
        return parsed.reply_without_findings()
