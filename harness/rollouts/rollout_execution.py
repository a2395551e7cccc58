"""Runs one rollout: prepares the workspace, runs the agent and stores its output in the archive."""

import asyncio
import logging
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from refuto.archive.blob_store import BlobStore
from refuto.errors import RefutoError
from refuto.evidence.sandbox import SandboxProcess, SandboxResult, start_in_sandbox
from refuto.harness.agents.harness_interface import MODEL_PROXY_PORT
from refuto.harness.conditions.fault_log import FaultLog
from refuto.harness.conditions.network_faults import NetworkFaultInjector
from refuto.harness.conditions.tool_faults import ToolFaultInjector
from refuto.harness.proxy.budget_tracker import BudgetTracker
from refuto.harness.proxy.egress_proxy import EgressProxy
from refuto.harness.proxy.model_proxy import ModelProxy
from refuto.harness.proxy.trajectory_recorder import MAX_TOOL_RESULT_CHARACTERS, AgentTurn, build_trajectory
from refuto.harness.proxy.upstream_provider import UpstreamProvider
from refuto.harness.rollouts.launch_failure import is_launch_failure
from refuto.harness.rollouts.matrix_planning import RolloutSpec
from refuto.harness.rollouts.rollout_workspace import EGRESS_PROXY_PORT, TOOL_FAULT_PORT, RolloutWorkspace
from refuto.judge.submission_storage import create_redactor, store_rollout_logs
from refuto.schema.base_models import FrozenModel, compute_sha256
from refuto.schema.rollout import Rollout, RolloutEnding
from refuto.schema.run import Redaction
from refuto.schema.trajectory import TrajectoryAgent
from refuto.utilities.text_formatting import replace_surrogates

logger = logging.getLogger(__name__)

ConnectionHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class RolloutResult(FrozenModel):
    """The record of a rollout, and the reference to its output in the blob store."""

    rollout: Rollout
    tree: str
    """The tree hash of the output files. Empty if the ending is `error`."""
    redactions: tuple[Redaction, ...] = ()


async def run_rollout(spec: RolloutSpec, blobs: BlobStore, directory: Path) -> RolloutResult:
    """Run the agent of `spec` in the empty `directory`. A Refuto or provider failure gives the ending `error`."""
    return await _RolloutExecution(spec, blobs, directory).run_to_completion()


class _RolloutExecution:
    def __init__(self, spec: RolloutSpec, blobs: BlobStore, directory: Path) -> None:
        self._spec, self._blobs, self._harness = spec, blobs, spec.harness
        self._fault_log = FaultLog()
        self._workspace = RolloutWorkspace(spec, directory, self._fault_log)
        self._budget_tracker = BudgetTracker(spec.budget)
        self._process_result = SandboxResult(0, "", "")
        self._elapsed_seconds = 0.0

    async def run_to_completion(self) -> RolloutResult:
        try:
            await asyncio.to_thread(self._workspace.prepare_inputs, self._blobs)
            await self._run_agent()
            return await asyncio.to_thread(lambda: self._store_result(*self._classify_ending()))
        except RefutoError as error:
            return await asyncio.to_thread(self._store_result, "error", str(error))
        except Exception as error:  # Propagating it would cancel the other rollouts and waste their cost.
            logger.exception("The rollout of %s failed", self._spec.agent_task.task.id)
            return await asyncio.to_thread(self._store_result, "error", f"Refuto itself failed: {error!r}")

    async def _run_agent(self) -> None:
        spec, command = self._spec, self._harness.build_launch_command()
        network_injector = NetworkFaultInjector(spec.condition.network, spec.seed, self._fault_log)
        tool_injector = ToolFaultInjector(spec.condition.tools, spec.condition.withhold, spec.seed, self._fault_log)
        egress_proxy = EgressProxy(
            network_injector,
            self._fault_log,
            allow_internet=spec.allows_internet,
            allowed_hosts=spec.matrix.allow_hosts,
        )
        async with AsyncExitStack() as stack:
            # Not under the store directory: a Unix socket path is limited to about 100 bytes.
            socket_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="refuto-")))
            bridges = {
                port: socket_directory / str(port) for port in (MODEL_PROXY_PORT, EGRESS_PROXY_PORT, TOOL_FAULT_PORT)
            }
            await _start_unix_server(stack, bridges[EGRESS_PROXY_PORT], egress_proxy.handle_connection)
            await _start_unix_server(stack, bridges[TOOL_FAULT_PORT], tool_injector.handle_connection)
            if spec.model:
                model_proxy = ModelProxy(
                    UpstreamProvider.from_model_config(spec.model),
                    self._budget_tracker,
                    self._fault_log,
                    allow_internet=spec.allows_internet,
                )
                await stack.enter_async_context(model_proxy.serve_on_socket(bridges[MODEL_PROXY_PORT]))
            sandbox = await asyncio.to_thread(self._workspace.build_sandbox, command.env, bridges, tool_injector)
            stack.callback(asyncio.create_task(network_injector.run_schedule()).cancel)
            argv = self._workspace.apply_cpu_affinity(command.argv)
            async with start_in_sandbox(sandbox, argv, stdin=spec.agent_task.prompt.encode()) as process:
                await self._supervise_process(process)

    async def _supervise_process(self, process: SandboxProcess) -> None:
        start_time = time.monotonic()
        tasks = [asyncio.create_task(process.wait()), asyncio.create_task(self._budget_tracker.wait_until_stopped())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        self._elapsed_seconds = round(time.monotonic() - start_time, 3)
        self._process_result = await process.stop()

    def _classify_ending(self) -> tuple[RolloutEnding, str | None]:
        tracker, result = self._budget_tracker, self._process_result
        ending, detail = tracker.stop_reason or self._harness.classify_ending(result)
        if result.exceeded_limit and not tracker.stop_reason:
            self._fault_log.record_fault("resources", "hit", result.exceeded_limit)
            ending, detail = "out_of_resources", f"It went past its limit of {result.exceeded_limit}."
        # A CLI's final event proves that it recovered from a failed call. A shell command's exit status does not.
        has_recovered = ending == "finished" and self._harness.program and tracker.recorder.turns
        if tracker.provider_error and ending != "error" and not has_recovered:
            return "error", tracker.provider_error
        if ending == "crashed" and not self._has_agent_started():
            return "error", f"The agent did not start. {detail}"
        return ending, detail

    def _has_agent_started(self) -> bool:
        """Return whether a crash is attributable to the agent. A CLI crash before the first model reply is not."""
        proxy_turns = self._budget_tracker.recorder.turns
        if proxy_turns or self._harness.extract_turns(self._process_result, proxy_turns):
            return True
        if self._harness.program:
            return False
        return (
            any(fault.event == "hit" for fault in self._fault_log.faults)
            or not is_launch_failure(str(self._harness.agent.command), self._process_result)
            or self._workspace.has_changed_files()
        )

    def _store_result(self, ending: RolloutEnding, detail: str | None) -> RolloutResult:
        spec, installation, usage = self._spec, self._spec.installation, self._budget_tracker.recorder.usage
        turns = self._harness.extract_turns(self._process_result, self._budget_tracker.recorder.turns)
        trajectory_turns = turns or [
            AgentTurn(self._process_result.stdout[-MAX_TOOL_RESULT_CHARACTERS:], timestamp=None)
        ]
        model = str(spec.model.spec) if spec.model else None
        author = TrajectoryAgent(name=installation.agent.harness, version=installation.version, model_name=model)
        trajectory = build_trajectory(author, spec.agent_task.prompt, trajectory_turns, usage).to_json()
        faults = self._fault_log.to_json_lines()
        rollout = Rollout(
            harness=author.name,
            version=author.version,
            model=model,
            condition=spec.condition.name,
            seed=spec.seed,
            budget=spec.budget,
            ending=ending,
            detail=detail and replace_surrogates(detail),
            turns=len(turns),
            tool_calls=sum(len(turn.tool_calls) for turn in turns),
            usage=usage,
            seconds=self._elapsed_seconds,
            trajectory=compute_sha256(trajectory),
            faults=compute_sha256(faults),
        )
        rollout = store_rollout_logs(self._blobs, rollout, {compute_sha256(log): log for log in (trajectory, faults)})
        if ending == "error":
            return RolloutResult(rollout=rollout, tree="")
        outputs = self._workspace.collect_outputs(rollout)
        redactions = create_redactor(spec.agent_task.task, spec.agent_task.directory).redact_directory(outputs)
        return RolloutResult(rollout=rollout, tree=self._blobs.put_tree(outputs), redactions=redactions)


async def _start_unix_server(stack: AsyncExitStack, path: Path, handler: ConnectionHandler) -> None:
    """Serve on `path` until `stack` closes, then cancel the handlers of the open connections."""
    connections: set[asyncio.Future[None]] = set()

    def accept_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(connection := asyncio.ensure_future(handler(reader, writer)))
        connection.add_done_callback(connections.discard)

    server = await asyncio.start_unix_server(accept_connection, path)

    @stack.callback
    def close_server() -> None:
        server.close()
        for connection in connections:
            connection.cancel()
