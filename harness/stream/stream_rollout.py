"""Runs a resumable AskStream rollout over the videos of a dataset, concurrently."""

import asyncio
import hashlib
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from urllib.parse import quote

from pydantic import JsonValue

from refuto.errors import InputError, RefutoError, TaskError
from refuto.harness.stream.call_planning import plan_agent_calls
from refuto.harness.stream.media_validation import validate_media
from refuto.harness.stream.rollout_config import StreamRolloutConfig
from refuto.harness.stream.rollout_directory import CHECKPOINT_DIRECTORY, lock_output_directory, write_video_ids
from refuto.harness.stream.stream_agents import NativeStreamAgent, PromptedStreamAgent, StreamAgent
from refuto.harness.stream.streaming_adapter import StreamingAdapter
from refuto.harness.stream.video_checkpoint import VideoCheckpoint
from refuto.harness.stream.video_session import VideoSession, restore_turn_states
from refuto.judge.asks.frame_reader import FrameReader
from refuto.judge.asks.turn_judge import TurnJudge, plan_judge_calls
from refuto.judge.engine import Engine
from refuto.models.cost_estimate import PlannedCalls
from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedVideo, AskStreamDataset
from refuto.rubrics.benchmarks.askstream.ask_task import OUTPUTS_FILE
from refuto.rubrics.benchmarks.askstream.outputs_file import write_outputs
from refuto.rubrics.benchmarks.askstream.turn_state_machine import UNJUDGED, ProtocolRules, TurnScheduler, TurnState
from refuto.schema.base_models import compute_sha256
from refuto.schema.model_call_log import Usage
from refuto.schema.model_spec import ModelSpec
from refuto.schema.run import JudgingOptions, generate_id


@dataclass
class StreamRolloutResult:
    """The turn states, usage and errors of a rollout."""

    turn_states: list[TurnState] = field(default_factory=list)
    """The states of all turns. Turns that a failure interrupted have the reason `UNJUDGED`."""
    usage: Usage = field(default_factory=Usage)
    """The usage of the model under test. The judges' usage is recorded in their runs."""
    errors_by_video: dict[str, RefutoError] = field(default_factory=dict)
    """The error that stopped each unfinished video, by video id."""


class StreamHarness:
    """Runs rollouts of one model. `model` is a provider's `ModelSpec`, or the name of a streaming adapter."""

    def __init__(
        self, engine: Engine, model: ModelSpec | str, judging_options: JudgingOptions, max_concurrency: int = 8
    ) -> None:
        self._engine = engine
        self._model = model
        self._judging_options = judging_options
        self._max_concurrency = max_concurrency
        self._model_under_test = model if isinstance(model, ModelSpec) else StreamingAdapter(model)
        self._hash_file = cache(_hash_file)
        self._validate_media = cache(validate_media)
        self._batch_id = generate_id()

    async def plan_calls(
        self, dataset: AskStreamDataset, config: StreamRolloutConfig, output_directory: Path
    ) -> list[tuple[ModelSpec, PlannedCalls]]:
        """Return the calls for the videos that are not finished in `output_directory`. Raises as `run_rollout` does."""
        checkpoint_paths = await self._validate_inputs(dataset, config, output_directory)
        videos = [
            video
            for video in dataset.videos
            if "done" not in (await self._load_checkpoint(checkpoint_paths[video.video_id])).values
        ]
        plan = plan_judge_calls(videos, config.mode, self._judging_options)
        if isinstance(self._model, ModelSpec):
            plan += [(self._model, calls) for video in videos for calls in plan_agent_calls(video, config)]
        return plan

    async def run_rollout(
        self,
        dataset: AskStreamDataset,
        config: StreamRolloutConfig,
        output_directory: Path,
        on_video_finished: Callable[[], None] = lambda: None,
    ) -> StreamRolloutResult:
        """Run the videos that are not finished in `output_directory`. Write `OUTPUTS_FILE` only if all succeed.

        Raises:
            InputError: `config` does not fit the model, or a media file is unusable. No model has been called.
        """
        checkpoint_paths = await self._validate_inputs(dataset, config, output_directory)
        result, semaphore = StreamRolloutResult(), asyncio.Semaphore(self._max_concurrency)

        async def run_limited_video(video: AnnotatedVideo) -> list[TurnState]:
            async with semaphore:
                checkpoint = await self._load_checkpoint(checkpoint_paths[video.video_id])
                turn_states = await self._run_or_restore_video(video, dataset, config, checkpoint, result)
            on_video_finished()
            return turn_states

        with lock_output_directory(output_directory, self._build_resume_config(config)):
            (output_directory / OUTPUTS_FILE).unlink(missing_ok=True)
            video_results = await asyncio.gather(*map(run_limited_video, dataset.videos))
            result.turn_states = [turn_state for turn_states in video_results for turn_state in turn_states]
            if not result.errors_by_video:
                write_video_ids(output_directory, [video.video_id for video in dataset.videos])
                write_outputs(output_directory / OUTPUTS_FILE, result.turn_states)
        return result

    def _build_resume_config(self, config: StreamRolloutConfig) -> dict[str, JsonValue]:
        """Return the settings that must match on resume. `base_url` is part of each checkpoint's name instead."""
        model_fields = {"provider", "name", "temperature", "effort"}
        model = self._model if isinstance(self._model, str) else self._model.model_dump(include=model_fields)
        options = self._judging_options
        judges = [*options.models, options.refuter, options.samples] if config.mode == "open-ended" else []
        return {**config.model_dump(mode="json"), "model": model, "judges": list(map(str, judges))}

    async def _validate_inputs(
        self, dataset: AskStreamDataset, config: StreamRolloutConfig, output_directory: Path
    ) -> dict[str, Path]:
        """Return each video's checkpoint path, which depends on its annotations, its media and the endpoint."""
        if config.mode == "open-ended" and not self._judging_options.models:
            raise InputError("Open-ended asks need a judge. Name one with --model PROVIDER:NAME.")
        if config.memory != "hierarchical" and isinstance(self._model, str):
            raise InputError("A streaming model keeps its own memory, so --memory does not apply to an adapter.")
        if config.frame_count and config.memory == "hierarchical":
            raise InputError("--frames needs --memory sliding or --memory uniform.")
        rules = ProtocolRules(**config.model_dump(include=set(ProtocolRules.model_fields) - {"ask_budget"}))
        base_url = self._model.base_url if isinstance(self._model, ModelSpec) else None
        errors: list[str] = []

        def name_checkpoint(video: AnnotatedVideo) -> str:
            report = self._validate_media(video, rules, dataset.root)
            errors.extend(report.errors)
            media_hashes = [self._hash_file((dataset.root or Path()) / path) for path in report.paths]
            key = compute_sha256(json.dumps([video.model_dump_json(exclude={"folder"}), media_hashes, base_url]))
            return f"{quote(video.video_id, safe='')[:100]}-{key[:12]}.jsonl"

        names = await asyncio.gather(*(asyncio.to_thread(name_checkpoint, video) for video in dataset.videos))
        if errors:
            raise TaskError("\n".join(["No model was called, because media files are unusable:", *sorted(errors)]))
        directory = output_directory / CHECKPOINT_DIRECTORY
        return {video.video_id: directory / name for video, name in zip(dataset.videos, names, strict=True)}

    async def _load_checkpoint(self, path: Path) -> VideoCheckpoint:
        return await asyncio.to_thread(VideoCheckpoint, path, self._hash_file, self._batch_id)

    async def _run_or_restore_video(
        self,
        video: AnnotatedVideo,
        dataset: AskStreamDataset,
        config: StreamRolloutConfig,
        checkpoint: VideoCheckpoint,
        result: StreamRolloutResult,
    ) -> list[TurnState]:
        scheduler = TurnScheduler(video, config)
        try:
            if "done" in checkpoint.values:
                return restore_turn_states(video, config, checkpoint)
            await self._run_video_session(scheduler, dataset, config, checkpoint)
            checkpoint.append_entry("done", True)
        except RefutoError as error:
            result.errors_by_video[video.video_id] = error.with_traceback(None)
            for turn_state in scheduler.turn_states:
                turn_state.reason = turn_state.reason or UNJUDGED
        finally:
            result.usage = Usage.sum_usages([result.usage, checkpoint.usage])
        return scheduler.turn_states

    async def _run_video_session(
        self,
        scheduler: TurnScheduler,
        dataset: AskStreamDataset,
        config: StreamRolloutConfig,
        checkpoint: VideoCheckpoint,
    ) -> None:
        async with AsyncExitStack() as stack:
            frame_reader = stack.enter_context(FrameReader(dataset.root))
            # One thread decodes frames and calls the adapter. The stack joins it before closing `frame_reader`.
            executor = stack.enter_context(ThreadPoolExecutor(1))
            run_in_thread = partial(asyncio.get_running_loop().run_in_executor, executor)
            agent: StreamAgent = (
                PromptedStreamAgent(self._engine.model_client, self._model_under_test, config, checkpoint)
                if isinstance(self._model_under_test, ModelSpec)
                else NativeStreamAgent(self._model_under_test, config, checkpoint, run_in_thread)
            )
            stack.push_async_callback(agent.close)
            turn_judge = TurnJudge(self._engine, self._judging_options, dataset.root, str(self._model), self._batch_id)
            session = VideoSession(scheduler, config, agent, checkpoint, frame_reader, run_in_thread, turn_judge)
            await session.run_turns()


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
