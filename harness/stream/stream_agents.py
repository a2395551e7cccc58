"""Interfaces to the model under test: a provider model prompted at each tick, or a stateful streaming model."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from refuto.errors import ModelError, RefusalError, ReplyTooLongError
from refuto.harness.stream.frame_memory import HierarchicalMemory, SegmentSummary, StreamFrame, UniformFrameSampler
from refuto.harness.stream.rollout_config import StreamRolloutConfig
from refuto.harness.stream.streaming_adapter import StreamingAdapter, StreamingModel
from refuto.harness.stream.video_checkpoint import VideoCheckpoint
from refuto.models.client import ModelClient
from refuto.models.prompt_templates import render_prompt
from refuto.rubrics.benchmarks.askstream.stream_selection import RECENT_FRAME_COUNT
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.model_messages import Media, Message, MessagePart
from refuto.schema.model_spec import ModelSpec

MAX_TOKENS = 1024
REPLAYED_FRAME_COUNT = 4

ThreadRunner = Callable[..., Awaitable[Any]]
"""Runs a blocking function with the given arguments in the video's worker thread."""


class StreamAgent(Protocol):
    """The interface through which `VideoSession` calls the model under test."""

    async def on_turn_boundary(self) -> None:
        """Discard the evidence of the previous turn. Called when a turn starts or ends."""

    async def observe_frames(
        self, plain_frame: StreamFrame, visible_frame: StreamFrame, evidence_frames: Sequence[StreamFrame]
    ) -> None:
        """Receive the images of one tick.

        Args:
            plain_frame: The stream frame without revealed evidence.
            visible_frame: The stream frame with revealed evidence, or `plain_frame` if there is none.
            evidence_frames: The definition and demonstration images delivered so far in this turn.
        """

    async def generate_output(self, rules_prompt: str, state_prompt: str, call_log: ModelCallLog) -> str: ...

    async def close(self) -> None: ...


class PromptedStreamAgent:
    """Prompts a stateless provider model at each tick, with the frames and summaries that this class stores."""

    def __init__(
        self, models: ModelClient, spec: ModelSpec, config: StreamRolloutConfig, checkpoint: VideoCheckpoint
    ) -> None:
        self._models, self._spec, self._config, self._checkpoint = models, spec, config, checkpoint
        frame_count = config.frame_count or RECENT_FRAME_COUNT
        self._recent_frames: deque[StreamFrame] = deque(maxlen=frame_count)
        self._frame_sampler = UniformFrameSampler(frame_count)
        self._memory = HierarchicalMemory(self._summarise_frames, self._merge_summaries)
        self._revealed_frames: dict[float, StreamFrame] = {}
        """The current turn's revealed frames by timestamp. They replace the plain frames in the prompt."""
        self._evidence_frames: Sequence[StreamFrame] = ()

    async def on_turn_boundary(self) -> None:
        self._revealed_frames = {}

    async def observe_frames(
        self, plain_frame: StreamFrame, visible_frame: StreamFrame, evidence_frames: Sequence[StreamFrame]
    ) -> None:
        # Summarise a frame only after the output for its tick has been generated.
        if self._recent_frames and self._config.memory == "hierarchical":
            await self._memory.add_frame(self._recent_frames[-1])
        self._recent_frames.append(plain_frame)
        if self._config.memory == "uniform":
            self._frame_sampler.add_frame(plain_frame)
        self._revealed_frames = {
            frame.timestamp: self._revealed_frames[frame.timestamp]
            for frame in [*self._frame_sampler.list_retained_frames(), *self._recent_frames]
            if frame.timestamp in self._revealed_frames
        }
        self._revealed_frames |= {visible_frame.timestamp: visible_frame} if visible_frame is not plain_frame else {}
        self._evidence_frames = evidence_frames

    async def generate_output(self, rules_prompt: str, state_prompt: str, call_log: ModelCallLog) -> str:
        frames = self._frame_sampler.select_frames() if self._config.memory == "uniform" else self._recent_frames
        notes = [*self._memory.blocks, *self._memory.summaries]
        memory_prompt = render_prompt("harness.stream", "notes", notes=notes).text
        image_parts = _build_message_parts(
            [*self._evidence_frames, *(self._revealed_frames.get(frame.timestamp, frame) for frame in frames)]
        )
        return await self._call_model(rules_prompt, [memory_prompt, *image_parts, state_prompt], call_log)

    async def close(self) -> None:
        """Do nothing: the model client is shared, and the engine closes it."""

    async def _summarise_frames(self, frames: Sequence[StreamFrame]) -> str:
        system_prompt = render_prompt("harness.stream", "summarise").text
        return await self._checkpoint.get_or_compute(
            f"summary {frames[-1].timestamp}",
            lambda call_log: self._call_model(system_prompt, _build_message_parts(frames), call_log),
        )

    async def _merge_summaries(self, summaries: Sequence[SegmentSummary]) -> str:
        system_prompt = render_prompt("harness.stream", "merge").text
        text = render_prompt("harness.stream", "notes", notes=summaries).text
        return await self._checkpoint.get_or_compute(
            f"block {summaries[-1].end}", lambda call_log: self._call_model(system_prompt, [text], call_log)
        )

    async def _call_model(self, system_prompt: str, parts: Sequence[MessagePart], call_log: ModelCallLog) -> str:
        try:
            return await self._models.generate_text(
                self._spec,
                system_prompt,
                [Message("user", tuple(parts))],
                role="agent",
                call_log=call_log,
                sample_index=self._config.sample,
                max_tokens=MAX_TOKENS,
            )
        except (RefusalError, ReplyTooLongError):
            return ""  # Counts against the model under test, as an invalid action or an empty summary.


class NativeStreamAgent:
    """Drives a `StreamingModel`.

    Unless `keep_history` is set, each turn boundary resets the model and replays `REPLAYED_FRAME_COUNT` past frames.
    """

    def __init__(
        self,
        adapter: StreamingAdapter,
        config: StreamRolloutConfig,
        checkpoint: VideoCheckpoint,
        run_in_thread: ThreadRunner,
    ) -> None:
        self._adapter, self._config, self._run_in_thread = adapter, config, run_in_thread
        self._checkpoint = checkpoint
        self._model: StreamingModel | None = None
        self._frame_sampler = UniformFrameSampler(REPLAYED_FRAME_COUNT)
        self._sent_evidence_frames: set[StreamFrame] = set()

    async def on_turn_boundary(self) -> None:
        self._sent_evidence_frames = set()
        if not self._config.keep_history:
            await self._call_adapter("reset")
            for frame in self._frame_sampler.select_frames():
                await self._call_adapter("observe", *frame._replace(source="past"))

    async def observe_frames(
        self, plain_frame: StreamFrame, visible_frame: StreamFrame, evidence_frames: Sequence[StreamFrame]
    ) -> None:
        self._frame_sampler.add_frame(plain_frame)
        for frame in [*(frame for frame in evidence_frames if frame not in self._sent_evidence_frames), visible_frame]:
            await self._call_adapter("observe", *frame)
        self._sent_evidence_frames.update(evidence_frames)

    async def generate_output(self, rules_prompt: str, state_prompt: str, call_log: ModelCallLog) -> str:
        output = await self._call_adapter("decide", f"{rules_prompt}\n\n{state_prompt}")
        if not isinstance(output, str):
            raise ModelError(f"The adapter's decide() returned {type(output).__name__}, not text.")
        await self._checkpoint.record_inputs(self._adapter.list_input_paths())
        return output

    async def close(self) -> None:
        if self._model is not None:
            with suppress(ModelError):  # A failure in close() must not replace the video's results or first error.
                await self._call_adapter("close")

    async def _call_adapter(self, method_name: str, *arguments: object) -> object:
        try:
            if self._model is None:
                self._model = await self._run_in_thread(self._adapter.call_tracked, self._adapter.create_model)
            return await self._run_in_thread(self._adapter.call_tracked, getattr(self._model, method_name), *arguments)
        except Exception as error:
            raise ModelError(f"The adapter failed in {method_name}(): {error!r}") from error


def _build_message_parts(frames: Sequence[StreamFrame]) -> list[MessagePart]:
    labels = {
        "stream": "Frame at {:g} s",
        "definition": "Definition image {:g}",
        "demonstration": "Demonstration at {:g} s",
    }
    return [
        part
        for frame in frames
        for part in (labels[frame.source].format(frame.timestamp), Media(frame.jpeg, "image/jpeg"))
    ]
