"""Small AskStream files in the released format, and a scripted judge for them."""

import json
from collections import Counter
from pathlib import Path

from tests.support.scripted_replies import ParsedRequest


def make_turn(waiting=None, asking=(0, 10), answering=None, question="What is {Miro} holding?", **fields):
    """A turn whose correct letters are B, to ask, and D, to answer."""
    spans = {"waiting": waiting, "asking": asking, "answering": answering}
    return {
        "query": {"text": question, "language": "en"},
        "windows": {name: span and {"start_s": span[0], "end_s": span[1]} for name, span in spans.items()},
        "ask": make_choices({"k1": "Which colour?", "k2": "Who is Miro?", "k3": "How tall?"}, "k2"),
        "answer": make_choices({"n1": "A cup", "n2": "A hat", "n3": "A key"}, "n1"),
        "evidence": {"text": [{"content": "Miro wears green."}], "visual": []},
        **fields,
    }


def make_choices(texts, *correct_ids, **fields):
    options = [{"option_id": option_id, "text": text} for option_id, text in texts.items()]
    return {
        "options": options,
        "correct_option_id": next(iter(correct_ids), ""),
        "correct_option_ids": correct_ids,
        **fields,
    }


def write_annotations(directory, subtask, videos, duration_s=200, **media):
    """Write `<CODE>/<CODE>.json` for turns given by video id. Every video's file is `v.mp4`."""
    cases = [
        {
            "video_id": video_id,
            "media": {"uri": "v.mp4", "duration_s": duration_s, **media},
            "turns": [{"turn_id": f"{video_id}_turn_{n:06d}", **fields} for n, fields in enumerate(turns, 1)],
        }
        for video_id, turns in videos.items()
    ]
    path = directory / subtask / f"{subtask}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"schema_version": "pvb.streaming_dataset.v2", "subset": subtask, "cases": cases}))
    return path


def write_jsonl(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def make_keyword_script(*keywords, uphold=False):
    """A script whose judge passes what holds one of the words, and whose refuter upholds every lead or none."""

    def respond(request):
        parsed = ParsedRequest(request)
        if parsed.role == "refuter":
            return parsed.reply_without_findings(uphold)
        (evidence_id,) = parsed.find_evidence_ids("ask-") + parsed.find_evidence_ids("answer-")
        return parsed.grade_all(
            "PASS" if any(keyword in parsed.evidence_texts[evidence_id] for keyword in keywords) else "FAIL",
            evidence_id,
        )

    return respond


def write_results(directory, events, status="complete", **manifest):
    """Write a result folder of the reference harness."""
    counts = Counter(event["video_id"] for event in events)
    write_jsonl(directory / "events.jsonl", [*events, {"record_type": "video_complete", "video_id": "v"}])
    (directory / "run.json").write_text(json.dumps({"status": status, "expected_event_counts": counts, **manifest}))
    return directory


def make_sample_event(**overrides):
    """The reference harness's record of an open-ended UPM turn, with a correct ask at 3 s and answer at 31 s."""
    vectors = Path(__file__).parents[1] / "rubrics/askstream/vectors.json"
    return {**json.loads(vectors.read_text())["sample_event_record"], **overrides}
