"""Transcribes audio for models without audio input. Whisper is installed by the `speech` extra."""

import asyncio
import threading
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any

from refuto.errors import MissingToolError
from refuto.evidence.documents.audio_video_reader import SAMPLE_RATE, decode_samples
from refuto.evidence.documents.parsed_document import DocumentChunk, ParsedDocument
from refuto.evidence.documents.parser_workers import run_in_worker
from refuto.settings import SettingsGroup

_transcription_lock = threading.Lock()


class SpeechSettings(SettingsGroup):
    """Settings for speech transcription."""

    speech_model: str = "openai/whisper-small"
    """A Whisper model's name on Hugging Face, or a local model directory."""


async def transcribe_document(document: ParsedDocument) -> ParsedDocument:
    """Return `document` with each audio clip replaced by its transcript."""
    if not any(chunk.audio for chunk in document.chunks):
        return document
    chunks = tuple([await _transcribe_chunk(chunk) if chunk.audio else chunk for chunk in document.chunks])
    note = (
        "The sound is given as a machine's transcript, which may mishear names and numbers and shows no music or tone."
    )
    return ParsedDocument(f"{document.summary} {note}", chunks)


def require_transcriber() -> None:
    """Raise `MissingToolError` unless `transformers` and `torch` are installed."""
    if not (find_spec("transformers") and find_spec("torch")):
        raise MissingToolError(
            "Audio must be transcribed unless every model of the run accepts audio input. "
            "Install the transcriber with `pip install torch transformers`, or judge with a google model."
        )


async def _transcribe_chunk(audio_chunk: DocumentChunk) -> DocumentChunk:
    text = await asyncio.to_thread(_transcribe_samples, await run_in_worker(decode_samples, audio_chunk.audio))
    return replace(audio_chunk, location=f"transcript of {audio_chunk.location}", text=text or "(no speech)", audio=b"")


def _transcribe_samples(samples: bytes) -> str:
    import numpy

    audio = {"raw": numpy.frombuffer(samples, "int16").astype("float32") / 32768, "sampling_rate": SAMPLE_RATE}
    with _transcription_lock:
        transcription = _load_recognizer(SpeechSettings().speech_model)(audio, return_timestamps=True)
    return "\n".join(segment["text"].strip() for segment in transcription["chunks"])


@cache
def _load_recognizer(model: str) -> Any:
    require_transcriber()
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return transformers.pipeline("automatic-speech-recognition", model=model)
    except OSError as error:
        raise MissingToolError(
            f"The speech model {model} cannot be loaded. Set REFUTO_SPEECH_MODEL. {error}"
        ) from error
