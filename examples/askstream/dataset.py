"""Writes a small dataset in the released AskStream format: one video with two turns per subtask."""

import json
import sys
from functools import partial
from pathlib import Path

import av
import drawings
from drawings import FRAME_SIZE, GREEN_WINDOW_SECONDS, ROUND_SECONDS

FPS, ROUND_COUNT = 4, 2
QUESTION_PREFIX = "When the lamp turns green, "
TYPE_ONE_SUBTASKS = ("KVEM", "VIM", "WUQ")
"""Subtasks whose turns have a waiting and an asking window. The others have an asking and an answering window."""

# The first ask and the first answer of each turn are correct. `rotate_right` reorders them in the written files.
TURNS_BY_SUBTASK = {
    "KVEM": {
        "question": QUESTION_PREFIX + "tell me what is in the bowl that the spoon points at.",
        "asks": [
            "Show me clearly the bowl on the right, next to the blue jug.",
            "Show me clearly the bowl at the far left.",
            "Show me clearly the bowl in the middle.",
        ],
        "answers": ["Green peas", "Red cherries", "Yellow lemons"],
        "visual": {"kind": "video", "uris": ["clear.mp4"], "timebase": "absolute", "presentation": "replace_stream"},
    },
    "VIM": {
        "question": QUESTION_PREFIX + "tell me what is inside the open crate.",
        "asks": [
            "Give me the camera above the crate, looking straight down.",
            "Give me the camera at floor level, facing the crate's side.",
        ],
        "views": ["top", "side"],
        "answers": ["A red ball", "A blue cube", "Nothing"],
        "visual": {"kind": "synchronized_view", "uris": [], "timebase": "absolute", "presentation": "switch_stream"},
    },
    "ICM": {
        "question": QUESTION_PREFIX + "tell me on which side of {Tavi} {Miro} is standing.",
        "asks": ["What do {Miro} and {Tavi} look like?", "What does {Miro} look like?", "Which lamp is it?"],
        "answers": ["On the left", "On the right"],
        "replies": ["{Miro} is the toy in the first image, and {Tavi} the one in the second."],
        "visual": {"kind": "image", "uris": ["miro.png", "tavi.png"], "timebase": "none", "presentation": "append"},
    },
    "PACM": {
        "question": QUESTION_PREFIX + "tell me which toy does the zindle.",
        "asks": ["Please show me what the zindle is.", "Please show me the toys from behind."],
        "answers": ["The blue cube", "The red ball"],
        "visual": {"kind": "video", "uris": ["zindle.mp4"], "timebase": "relative", "presentation": "append"},
    },
    "AUQ": {
        "question": "Tell me when the person in the black hat raises a hand.",
        "asks": ["What colour is that person's shirt?", "What colour are their trousers?", "Are they standing?"],
        "answers": [],
        "reminder": "The hand is up.",
        "replies": ["The one in the blue shirt.", "The exact reminder message is: The hand is up."],
    },
    "WUQ": {
        "question": QUESTION_PREFIX + "tell me what is on the roof of the red car beside the tree.",
        "asks": ["Actually, the car is blue.", "Actually, the car is black.", "Actually, there is no tree."],
        "answers": ["A yellow suitcase", "A ladder", "A bicycle"],
        "replies": ["You are right, it is blue. What is on the roof of the blue car?"],
    },
    "UPM": {
        "question": QUESTION_PREFIX + "tell me which of the mugs shown so far suits me best.",
        "asks": ["Do you prefer a plain or a patterned mug?", "Which colour do you prefer?", "Do you want a handle?"],
        "answers": ["The striped blue mug", "The plain white mug", "The plain blue mug"],
        "replies": ["I like stripes."],
        "images": ["item1.png", "item2.png", "item0.png"],
    },
    "UPC": {
        "question": QUESTION_PREFIX
        + "now that I have a higher table, tell me which of the chairs shown so far suits me best.",
        "asks": ["Do you want armrests now?", "Which colour do you prefer now?", "Do you want a solid back now?"],
        "answers": ["The brown chair with armrests", "The black chair", "The brown chair without armrests"],
        "replies": ["I now prefer a chair with armrests."],
        "preference": "I preferred no armrests, because they did not fit under my low table.",
        "images": ["item1.png", "item2.png", "item0.png"],
    },
}
VIDEOS = {
    "KVEM": {"stream.mp4": drawings.draw_bowls, "clear.mp4": partial(drawings.draw_bowls, clear_indices=[2])},
    "VIM": {
        "stream.mp4": drawings.draw_crate,
        **{f"{view}.mp4": partial(drawings.draw_crate, view=view) for view in ("top", "side")},
    },
    "ICM": {"stream.mp4": drawings.draw_toys},
    "PACM": {
        "stream.mp4": drawings.draw_hopping_toys,
        "zindle.mp4": partial(drawings.draw_hopping_toys, demonstration=True),
    },
    "AUQ": {"stream.mp4": drawings.draw_people},
    "WUQ": {"stream.mp4": drawings.draw_car},
    "UPM": {"stream.mp4": drawings.make_item_sequence(drawings.draw_mug)},
    "UPC": {"stream.mp4": drawings.make_item_sequence(drawings.draw_chair)},
}
IMAGES = {
    "ICM": {
        "miro.png": partial(drawings.draw_toys, None, ["ball"]),
        "tavi.png": partial(drawings.draw_toys, None, ["cube"]),
    },
    "UPM": {f"item{index}.png": partial(drawings.draw_mug, index) for index in range(3)},
    "UPC": {f"item{index}.png": partial(drawings.draw_chair, index) for index in range(3)},
}


def write_dataset(root):
    for subtask in TURNS_BY_SUBTASK:
        write_media(root, subtask)
        write_annotations(root, subtask, [build_case(subtask, 1)])
    return root


def write_media(root, subtask):
    (root / subtask).mkdir(parents=True, exist_ok=True)
    for name, draw in IMAGES.get(subtask, {}).items():
        draw().save(root / subtask / name)
    for name, draw in VIDEOS[subtask].items():
        with av.open(str(root / subtask / name), "w") as container:
            stream = container.add_stream("libx264", rate=FPS, options={"preset": "ultrafast"})
            stream.codec_context.width, stream.codec_context.height = FRAME_SIZE
            for index in range(FPS * (4 if name == "zindle.mp4" else ROUND_COUNT * ROUND_SECONDS)):
                container.mux(stream.encode(av.VideoFrame.from_image(draw(index / FPS))))
            container.mux(stream.encode())


def write_annotations(root, subtask, cases):
    annotations = {"schema_version": "pvb.streaming_dataset.v2", "subset": subtask, "cases": cases}
    (root / subtask).mkdir(parents=True, exist_ok=True)
    (root / subtask / f"{subtask}.json").write_text(json.dumps(annotations, indent=1), encoding="utf-8")


def build_case(subtask, number, round_count=ROUND_COUNT):
    video_id = f"{subtask}_{number:06d}"
    views = [{"view_id": name, "uri": f"{name}.mp4"} for name in TURNS_BY_SUBTASK[subtask].get("views", [])]
    media = {
        "uri": "stream.mp4",
        "duration_s": round_count * ROUND_SECONDS,
        "width": FRAME_SIZE[0],
        "height": FRAME_SIZE[1],
        "views": views,
    }
    turns = [
        build_turn(subtask, f"{video_id}_turn_{index + 1:06d}", index * ROUND_SECONDS) for index in range(round_count)
    ]
    return {"video_id": video_id, "media": media, "turns": turns}


def build_turn(subtask, turn_id, start):
    turn_spec = TURNS_BY_SUBTASK[subtask]
    initial_window = {"start_s": start, "end_s": start + GREEN_WINDOW_SECONDS[0]}
    green_window = {"start_s": start + GREEN_WINDOW_SECONDS[0], "end_s": start + GREEN_WINDOW_SECONDS[1]}
    windows = (
        (initial_window, green_window, None) if subtask in TYPE_ONE_SUBTASKS else (None, initial_window, green_window)
    )
    return {
        "turn_id": turn_id,
        "query": {"text": turn_spec["question"], "language": "en"},
        "windows": dict(zip(("waiting", "asking", "answering"), windows, strict=True)),
        "ask": build_choices("k", turn_spec["asks"], turn_spec.get("views", [])),
        "answer": {**build_choices("n", turn_spec["answers"]), "reference_text": turn_spec.get("reminder")},
        "evidence": {
            "text": [{"content": reply, "role": "user_reply"} for reply in turn_spec.get("replies", [])],
            "visual": [turn_spec["visual"]] if "visual" in turn_spec else [],
        },
        "metadata": {
            "evaluation": {"historical_preference": turn_spec.get("preference")},
            "source_metadata": {"option_images": rotate_right(turn_spec.get("images", []))},
        },
    }


def build_choices(prefix, texts, views=()):
    options = [
        {"option_id": f"{prefix}{index}", "text": text, "target_view_id": views[index] if views else None}
        for index, text in enumerate(texts)
    ]
    return {"options": rotate_right(options), "correct_option_id": f"{prefix}0" if texts else ""}


def rotate_right(items):
    return [*items[-1:], *items[:-1]]


if __name__ == "__main__":
    write_dataset(Path(sys.argv[1]))
