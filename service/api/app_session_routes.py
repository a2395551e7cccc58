"""The WebSocket through which a reviewer operates a run's app.

The app runs in this process's sandboxed Chromium. The reviewer's browser receives only JPEG frames and plain text, so
submitted code reaches neither the service's origin nor the reviewer's network.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import JsonValue, ValidationError

from refuto.errors import InputError, JudgingError
from refuto.evidence.browser.interactive.session_messages import USER_INPUT_ADAPTER, UserInput
from refuto.service.api.access_control import accept_reviewer_websocket
from refuto.service.api.service_container import ServiceContainer

router = APIRouter()

_MAX_PENDING_INPUTS = 1000
_SLOT_TIMEOUT_SECONDS = 8


@router.websocket("/v1/runs/{run_id}/app")
async def relay_app_session(websocket: WebSocket, run_id: str, replay: str | None = None) -> None:
    """Start the run's app for as long as the connection is open. `replay` is the id of a criterion to replay first."""
    from refuto.judge.web.finding_replay import relay_archived_app, select_replay_target

    service: ServiceContainer = websocket.app.state.container
    caller = await accept_reviewer_websocket(websocket, service)
    channel = _WebSocketChannel(websocket)

    async def run_session() -> None:
        try:
            async with _acquire_slot(service):
                run = await asyncio.to_thread(service.run_queries.get_run_record, caller, run_id)
                target = select_replay_target(run, replay) if replay else None
                await relay_archived_app(service.engine, run, target, channel)
        except (InputError, JudgingError) as error:
            await channel.send_event("ended", text=str(error))

    tasks = [
        asyncio.create_task(run_session()),
        asyncio.create_task(channel.receive_inputs(service.settings.app_session_idle_seconds)),
    ]
    try:
        finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in finished_tasks:
        task.result()


@asynccontextmanager
async def _acquire_slot(service: ServiceContainer) -> AsyncIterator[None]:
    try:
        # A restarted session waits here until its predecessor has closed its browser.
        await asyncio.wait_for(service.app_session_slots.acquire(), _SLOT_TIMEOUT_SECONDS)
    except TimeoutError:
        limit = service.settings.app_sessions
        raise InputError(f"No more apps can run now: REFUTO_APP_SESSIONS is {limit}. Try again later.") from None
    try:
        yield
    finally:
        service.app_session_slots.release()


class _WebSocketChannel:
    """A `SessionChannel`. Sending to a closed connection does nothing, because `receive_inputs` ends the session."""

    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket
        self._inputs: list[UserInput] = []

    async def receive_inputs(self, idle_seconds: float) -> None:
        """Queue inputs until the connection closes or none arrives for `idle_seconds`. Invalid ones are dropped."""
        try:
            while "text" in (message := await asyncio.wait_for(self._websocket.receive(), idle_seconds)):
                with suppress(ValidationError):
                    self._queue_input(USER_INPUT_ADAPTER.validate_json(message["text"]))
        except TimeoutError:
            await self.send_event("ended", text=f"The app was stopped after {idle_seconds:g} s without input.")

    def pop_inputs(self) -> list[UserInput]:
        inputs, self._inputs = self._inputs, []
        return inputs

    async def send_frame(self, jpeg: bytes) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._websocket.send_bytes(jpeg)

    async def send_event(self, event_type: str, **fields: JsonValue) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._websocket.send_json({"type": event_type, **fields})

    def _queue_input(self, user_input: UserInput) -> None:
        if [queued.type for queued in self._inputs[-2:]] == ["move", "move"] and user_input.type == "move":
            self._inputs.pop()  # Otherwise a slow page would lag further and further behind the pointer.
        if len(self._inputs) < _MAX_PENDING_INPUTS:
            self._inputs.append(user_input)
