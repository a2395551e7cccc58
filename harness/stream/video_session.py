"""Runs the turns of one video against one model, tick by tick."""

from dataclasses import dataclass, field

from refuto.harness.stream.frame_memory import StreamFrame
from refuto.harness.stream.rollout_config import StreamRolloutConfig
from refuto.harness.stream.stream_agents import StreamAgent, ThreadRunner
from refuto.harness.stream.timing_oracles import get_oracle_tick
from refuto.harness.stream.video_checkpoint import VideoCheckpoint
from refuto.judge.asks.frame_reader import FrameReader
from refuto.judge.asks.turn_judge import TurnJudge
from refuto.models.prompt_templates import render_prompt
from refuto.rubrics.benchmarks.askstream import stream_selection
from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedVideo
from refuto.rubrics.benchmarks.askstream.outputs_file import MAX_OUTPUT_CHARS
from refuto.rubrics.benchmarks.askstream.turn_state_machine import TickOutput, TurnScheduler, TurnState, replay_video
from refuto.utilities.text_formatting import replace_surrogates

_MAX_HISTORY_TURNS = 50


@dataclass
class VideoSession:
    """Sends a video's frames and prompts to `agent`, never exposing future frames, time windows or the phase."""

    scheduler: TurnScheduler
    config: StreamRolloutConfig
    agent: StreamAgent
    checkpoint: VideoCheckpoint
    frame_reader: FrameReader
    run_in_thread: ThreadRunner
    turn_judge: TurnJudge
    _previous_turns: list[TurnState] = field(default_factory=list)
    _definition_frames: list[StreamFrame] = field(default_factory=list)

    async def run_turns(self) -> None:
        """Run all turns. Frames after the last turn are skipped, because they cannot affect a score."""
        current_turn, next_tick = None, 0
        for tick, turn_state in self.scheduler.iter_ticks():
            if turn_state is not current_turn:
                await self._advance_to_turn(current_turn, turn_state, range(next_tick, tick))
            await self._send_frames(tick, turn_state, is_active=True)
            turn_state.apply_output(tick * self.config.tick_seconds, await self._request_output(tick, turn_state))
            current_turn, next_tick = turn_state, tick + 1

    async def _advance_to_turn(self, previous_turn: TurnState | None, next_turn: TurnState, idle_ticks: range) -> None:
        self._previous_turns += [previous_turn] if previous_turn else []
        self._definition_frames = []
        if previous_turn and idle_ticks:
            await self.agent.on_turn_boundary()
        for tick in idle_ticks:
            await self._send_frames(tick, previous_turn or next_turn, is_active=False)
        await self.agent.on_turn_boundary()

    async def _send_frames(self, tick: int, turn_state: TurnState, is_active: bool) -> None:
        await self.agent.observe_frames(
            *await self.run_in_thread(self._read_frames, tick * self.config.tick_seconds, turn_state, is_active)
        )

    def _read_frames(
        self, timestamp: float, turn_state: TurnState, is_active: bool
    ) -> tuple[StreamFrame, StreamFrame, list[StreamFrame]]:
        stream = stream_selection.get_initial_stream(turn_state.video, turn_state.turn)
        plain_frame = StreamFrame(timestamp, self.frame_reader.read_frame(stream, timestamp))
        if not (is_active and stream_selection.is_revealed(turn_state, timestamp)):
            return plain_frame, plain_frame, []
        revealed_stream = stream_selection.get_revealed_stream(turn_state)
        images = enumerate(stream_selection.list_delivered_images(turn_state), 1)
        self._definition_frames = self._definition_frames or [
            StreamFrame(number, self.frame_reader.read_image(path), "definition") for number, path in images
        ]
        demonstration = [
            StreamFrame(frame_time, jpeg, "demonstration")
            for frame_time, jpeg in self.frame_reader.read_demonstration_frames(turn_state, timestamp)
        ]
        visible_frame = (
            plain_frame
            if revealed_stream == stream
            else StreamFrame(timestamp, self.frame_reader.read_frame(revealed_stream, timestamp))
        )
        return plain_frame, visible_frame, [*self._definition_frames, *demonstration]

    async def _request_output(self, tick: int, turn_state: TurnState) -> TickOutput | None:
        timestamp = tick * self.config.tick_seconds
        if tick < (get_oracle_tick(turn_state, self.config) or 0):
            return None
        rules_prompt = render_prompt(
            "harness.stream", "rules", subtask=turn_state.video.subtask, play=turn_state, setup=self.config
        ).text
        state_prompt = render_prompt(
            "harness.stream",
            "situation",
            t=timestamp,
            play=turn_state,
            state=turn_state.get_phase(timestamp),
            setup=self.config,
            earlier=self._previous_turns[-_MAX_HISTORY_TURNS:] if self.config.keep_history else [],
        ).text
        output = await self.checkpoint.get_or_compute(
            f"output {tick}", lambda call_log: self.agent.generate_output(rules_prompt, state_prompt, call_log)
        )
        text = _sanitize_output(output)
        if not (tentative_state := turn_state.copy_with_output(timestamp, text)).pending_attempts:
            return TickOutput(text)
        verdict = await self.checkpoint.get_or_compute(
            f"verdict {tick}", lambda _: self.turn_judge.judge_pending_attempt(tentative_state)
        )
        return TickOutput(text, verdict, judged=True)


def restore_turn_states(
    video: AnnotatedVideo, config: StreamRolloutConfig, checkpoint: VideoCheckpoint
) -> list[TurnState]:
    """Rebuild the turn states of a finished video from `checkpoint`, without model calls."""
    outputs_by_tick = {}
    for key, text in checkpoint.values.items():
        if key.startswith("output "):
            tick = int(key.removeprefix("output "))
            outputs_by_tick[tick] = TickOutput(
                _sanitize_output(text), checkpoint.values.get(f"verdict {tick}", True), judged=True
            )
    return replay_video(video, config, outputs_by_tick)


def _sanitize_output(output: str) -> str:
    return replace_surrogates(output.strip()[:MAX_OUTPUT_CHARS])
