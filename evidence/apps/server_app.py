"""Runs a server app, with a new writable layer and a new sandbox for each instance."""

import asyncio
import shlex
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from refuto.errors import SandboxError
from refuto.evidence.app_protocol import AppInstance, Restriction
from refuto.evidence.apps import sandbox_restrictions
from refuto.evidence.apps.app_builder import AppBuild
from refuto.evidence.apps.directory_cache import DirectoryCache
from refuto.evidence.apps.launch_plan import PORT
from refuto.evidence.apps.preparation_error import AppPreparationError, format_command_log
from refuto.evidence.apps.server_instance import ServerInstance
from refuto.evidence.apps.server_readiness import (
    PortLayout,
    discover_ports,
    find_page_port,
    select_entry_port,
    wait_for_layout,
)
from refuto.evidence.apps.settings import AppSettings
from refuto.evidence.apps.static_app import StaticApp
from refuto.evidence.apps.warm_server_pool import WarmServerPool
from refuto.evidence.apps.withheld_services import detect_withheld_service
from refuto.evidence.apps.workspace import WORKSPACE
from refuto.evidence.sandbox import Sandbox, SandboxProcess, create_layered_mount, start_in_sandbox

_FALLBACK_STATIC_PORTS = (8080, 5500, 8001)
_BUSY_SAMPLE_COUNT = 10


class ServerApp:
    """A built app and the commands that start it. `static_app` serves the plan's `static_page`, if it has one."""

    static_root = None

    def __init__(
        self,
        key: str,
        build: AppBuild,
        static_app: StaticApp | None,
        cache: DirectoryCache,
        settings: AppSettings,
        server_pool: WarmServerPool[ServerInstance],
    ) -> None:
        self.key = key
        self._build, self._plan, self._static_app = build, build.runtime.plan, static_app
        self._cache, self._settings, self._server_pool = cache, settings, server_pool
        self._layout: PortLayout | None = None

    async def verify_startup(self) -> None:
        """Start an instance and keep it for the first `open` call. Raise `AppPreparationError` if it fails to start."""
        await self._server_pool.warm_up(self.key, self._launch_instance)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[AppInstance]:
        instance = await self._acquire_instance()
        try:
            yield instance
        finally:
            await instance.aclose()

    async def _acquire_instance(self) -> ServerInstance:
        with suppress(AppPreparationError):
            return await self._server_pool.acquire_server(self.key, self._launch_instance)
        try:
            return await self._launch_instance()
        except AppPreparationError as error:
            raise SandboxError(
                f"The server for app {self.key!r} failed to start in 2 consecutive attempts after a successful start. "
                f"Log:\n{error}"
            ) from error

    async def _launch_instance(self) -> ServerInstance:
        self._cache.require_free_space()
        async with AsyncExitStack() as stack:
            sandbox = await self._create_sandbox(stack)
            process = await stack.enter_async_context(
                start_in_sandbox(sandbox, ["bash", "-c", self._build_script()], merge_stderr=True, allow_connect=True)
            )
            if self._layout:
                entry_port = await wait_for_layout(process, self._layout, self._settings.start_seconds)
            elif ports := await discover_ports(process, self._plan, self._settings.start_seconds):
                lacks_server = len(ports) < min(len(self._plan.servers), self._plan.port_count)
                if lacks_server and self._detect_restriction(process, ports, process.stdout):
                    raise await self._create_startup_error(process, sandbox)
                has_task_port = self._plan.source == "task" and PORT in ports
                if self._static_app or (len(ports) > 1 and not has_task_port):
                    probed_instance = ServerInstance(process, self._build, self._cache, min(ports), None, stack)
                    self._layout = PortLayout(frozenset(ports), await self._probe_entry_port(ports, probed_instance))
                    await stack.aclose()  # The probe's requests may have changed its state.
                    return await self._launch_instance()
                entry_port = PORT if PORT in ports else min(ports)
                self._layout = PortLayout(frozenset(ports), entry_port)
            else:
                entry_port = None
            if entry_port is None or self._layout is None:
                raise await self._create_startup_error(process, sandbox)
            if self._static_app:
                candidates = (*self._plan.static_origin_ports, *_FALLBACK_STATIC_PORTS)
                entry_port = next((port for port in candidates if port not in self._layout.ports), 1)
            return ServerInstance(process, self._build, self._cache, entry_port, self._static_app, stack.pop_all())

    async def _probe_entry_port(self, ports: set[int], instance: ServerInstance) -> int:
        """Return the port with the app's page. If a server serves the plan's `static_page`, Refuto does not."""
        if self._build.entry_page is None:
            return await select_entry_port(ports, instance.fetch)
        page = await asyncio.to_thread(self._build.entry_page.read_bytes)
        if page_port := await find_page_port(page, ports, instance.fetch):
            self._static_app = None
        return page_port or min(ports)

    async def _create_sandbox(self, stack: AsyncExitStack) -> Sandbox:
        state_directory = await stack.enter_async_context(self._cache.create_temp_directory())
        (upper_directory := state_directory / "upper").mkdir()
        layers = [self._build.layer, *self._build.runtime.layers]
        mount_task = asyncio.create_task(create_layered_mount(layers, upper_directory, state_directory, WORKSPACE))
        stack.push_async_callback(asyncio.wait, [mount_task])  # Its threads cannot be cancelled, so wait for them.
        return self._build.runtime.create_sandbox(await asyncio.shield(mount_task), self._settings.create_limits(None))

    def _build_script(self) -> str:
        """Return a script that runs the plan's servers together, and exits as soon as one of them fails."""
        # Development servers exit when their standard input ends, and this one never does.
        lines = ["mkfifo /tmp/.stdin; exec 3<> /tmp/.stdin"]
        for server in self._plan.servers:
            script = f"trap wait EXIT\n{self._build.runtime.build_script(server)}"  # Keeps a background server running.
            lines.append(f"bash -c {shlex.quote(script)} <&3 &")
        return "\n".join([*lines, *["wait -n || exit"] * len(self._plan.servers)])

    def _detect_restriction(self, process: SandboxProcess, listening_ports: set[int], log: str) -> Restriction | None:
        return detect_withheld_service(process.read_refusals(), listening_ports) or self._build.detect_restriction(log)

    async def _create_startup_error(self, process: SandboxProcess, sandbox: Sandbox) -> AppPreparationError:
        busy_count = 0
        for _ in range(_BUSY_SAMPLE_COUNT if process.is_running else 0):
            busy_count += process.is_busy()
            await asyncio.sleep(0.02)
        has_timed_out, listening_ports = process.is_running, process.list_listening_ports()
        result = await process.stop()
        self._cache.require_free_space()
        result = replace(result, status=0) if has_timed_out else result
        log = format_command_log(" & ".join(map(str, self._plan.servers)), result, sandbox)
        if result.exceeded_limit:
            restriction = sandbox_restrictions.describe_exceeded_limit(result.exceeded_limit)
        elif busy_count > _BUSY_SAMPLE_COUNT / 2:
            restriction = sandbox_restrictions.SLOW_START
        elif detected := self._detect_restriction(process, listening_ports, log):
            restriction = detected
        elif self._plan.is_inferred and sandbox_restrictions.may_be_wrong_command(log, result.status):
            restriction = sandbox_restrictions.UNKNOWN_PLAN
        else:
            return AppPreparationError(f"{self._build.result.log}{log}The server did not listen on any port.\n")
        return AppPreparationError(self._build.result.log + log, restriction)
