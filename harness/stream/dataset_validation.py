"""Validates the annotations and the media files of videos together."""

from collections.abc import Sequence
from pathlib import Path

from refuto.errors import TaskError
from refuto.harness.stream.media_validation import validate_media
from refuto.rubrics.benchmarks.askstream.annotation_checks import list_annotation_errors
from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedVideo, AskMode
from refuto.rubrics.benchmarks.askstream.turn_state_machine import ProtocolRules


def list_video_errors(video: AnnotatedVideo, dataset_directory: Path | None, modes: Sequence[AskMode]) -> list[str]:
    """Return the errors of `video`, which has no mode applied. An error that only one of `modes` has names it."""
    modes_by_error: dict[str, list[AskMode]] = {}
    for mode in modes:
        try:
            mode_video, rules = video.apply_mode(mode), ProtocolRules(mode=mode)
        except TaskError as error:
            errors = [str(error)]
        else:
            media_report = validate_media(mode_video, rules, dataset_directory)
            errors = [*list_annotation_errors(mode_video, rules), *media_report.errors]
        for message in errors:
            modes_by_error.setdefault(message, []).append(mode)
    return [
        message if len(error_modes) == len(modes) else f"{message} (Only in {error_modes[0]} mode.)"
        for message, error_modes in modes_by_error.items()
    ]
