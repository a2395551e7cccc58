"""Drives an adapter by DuMateBench's step protocol: `steps.py MAX_STEPS SYSTEM_PROMPT ADAPTER...`.

The instruction comes on standard input. Each action and observation is printed as a line of JSON.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from typing import Any

ADAPTER_TIMEOUT_SECONDS = 180
COMMAND_TIMEOUT_SECONDS = 600
MAX_OBSERVATION_CHARACTERS = 6000


def main(max_steps: str, system_prompt: str, *adapter_argv: str) -> None:
    instruction = sys.stdin.read()
    history: list[dict[str, Any]] = []
    for step in range(1, int(max_steps) + 1):
        state = {
            "schema_version": "0.1",
            "step": step,
            "max_steps": int(max_steps),
            "instruction": instruction,
            "system_prompt": system_prompt,
            "history": history,
            "last_observation": history[-1]["observation"] if history else None,
        }
        action = _request_action(adapter_argv, state)
        _emit_event("action", reason=str(action.get("reason", "")), command=action.get("command"))
        if action.get("finish"):
            return
        observation = _run_command(action["command"])
        _emit_event("observation", **observation)
        history.append({"action": action, "observation": observation})
    _emit_event("out_of_turns")


def _request_action(adapter_argv: tuple[str, ...], state: dict[str, Any]) -> dict[str, Any]:
    try:
        state_json = json.dumps(state).encode()
        process = subprocess.run(
            adapter_argv, input=state_json, stdout=subprocess.PIPE, timeout=ADAPTER_TIMEOUT_SECONDS, check=True
        )
        action = json.loads(process.stdout)
    except subprocess.CalledProcessError as error:
        print(f"The adapter failed at step {state['step']}.", file=sys.stderr)
        sys.exit(error.returncode)
    except (subprocess.TimeoutExpired, ValueError) as error:
        sys.exit(f"The adapter gave no action at step {state['step']}: {error}")
    if isinstance(action, dict) and action.get("finish"):
        return {**action, "command": None}
    if not isinstance(action, dict) or not isinstance(action.get("command"), str):
        sys.exit(f"The adapter's action at step {state['step']} has neither `command` nor `finish`.")
    return action


def _run_command(command: str) -> dict[str, Any]:
    start_time = time.monotonic()
    # Files, not pipes: a server left running in the background would hold a pipe open for ever.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        shell = subprocess.Popen(
            ["bash", "-c", command], stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True
        )
        try:
            exit_code = shell.wait(COMMAND_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            exit_code = 124
        stdout_text, stderr_text = (
            os.pread(file.fileno(), 4 * MAX_OBSERVATION_CHARACTERS, 0).decode(errors="replace")
            for file in (stdout, stderr)
        )
    output = f"{stdout_text}\nSTDERR:\n{stderr_text}" if stderr_text else stdout_text
    elapsed_seconds = round(time.monotonic() - start_time, 3)
    return {"returncode": exit_code, "elapsed_sec": elapsed_seconds, "output": output[:MAX_OBSERVATION_CHARACTERS]}


def _emit_event(event_type: str, **fields: object) -> None:
    print(json.dumps({"type": event_type, **fields}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
