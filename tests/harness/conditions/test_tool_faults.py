"""Tests of withheld tools, tool faults and resource limits."""

import pytest

from refuto.harness.conditions.environment_condition import (
    EnvironmentCondition,
    load_builtin_conditions,
    read_fault_file,
)
from refuto.harness.conditions.fault_log import FaultLog
from refuto.harness.conditions.tool_faults import ToolFaultConfig, ToolFaultInjector
from tests.support.file_trees import write_tree
from tests.support.rollout_runner import execute_rollout


def make_tool_fault_conditions(tool, **fault):
    return [{"name": "flaky", "tools": {"tools": {tool: {"faults": [{"max_injections": 1, **fault}]}}}}]


@pytest.mark.sandbox
async def test_withheld_tool_fails_by_name_and_absolute_path(tmp_path):
    command = "exec 2>&1; rev <<< abc; echo $?; /usr/bin/rev <<< abc; /bin/rev <<< abc; tac <<< abc"
    assert (await execute_rollout(tmp_path, command)).last_message == "cba\n0\ncba\ncba\nabc\n"
    result = await execute_rollout(
        tmp_path, command, conditions=[{"name": "bare", "withhold": ["rev", "not-installed"]}]
    )
    assert result.last_message == "rev: command not found\n127\n" + "rev: command not found\n" * 2 + "abc\n"
    assert result.triggered_faults == ["withheld"] * 3


@pytest.mark.sandbox
async def test_withheld_tool_is_not_found_on_path_and_its_siblings_still_run(tmp_path):
    scripts = {"bin/hidden": "#!/bin/sh", "bin/kept": '#!/bin/sh\ncat "$(dirname "$0")/../share/data"'}
    for name in scripts:
        (write_tree(tmp_path / "prefix", {**scripts, "share/data": "kept\n"}) / name).chmod(0o755)
    lookups = 'command -v $name; type -p $name; which $name; sh -c "command -v $name"'
    lookups += "; python3 -c \"import shutil; print(shutil.which('$name') or '', end='')\""
    agent = {
        "command": f"for name in rev hidden; do {lookups}; done; kept",
        "path": ["prefix/bin"],
        "mounts": ["prefix"],
    }
    result = await execute_rollout(tmp_path, agent, conditions=[{"name": "bare", "withhold": ["rev", "hidden"]}])
    assert (result.last_message, result.rollout.ending) == ("kept\n", "finished")


@pytest.mark.sandbox
@pytest.mark.parametrize("pip", ["pip", "pip3", "python3 -m pip", "python3 -u -mpip", "/tmp/venv/bin/python -m pip"])
async def test_pip_fault_applies_once_however_pip_is_started(tmp_path, pip):
    setup = "python3 -m venv --without-pip --system-site-packages /tmp/venv"
    command = f"{setup}; {pip} --version; echo $?; {pip} --version | cut -c-4; python3 -c 'print(1)' -m pip"
    conditions = make_tool_fault_conditions("pip", kind="BUSY", exit_code=75)
    result = await execute_rollout(tmp_path, command, conditions=conditions)
    assert result.last_message == "75\npip \n1\n"
    assert [(fault.event, fault.details["argv"]) for fault in result.faults] == [
        ("hit", ["--version"]),
        ("skip", ["--version"]),
    ]


@pytest.mark.sandbox
async def test_fault_of_uninstalled_tool_does_not_put_it_on_path(tmp_path):
    conditions = make_tool_fault_conditions("not-installed", kind="BUSY")
    assert (await execute_rollout(tmp_path, "command -v not-installed", conditions=conditions)).last_message == ""


@pytest.mark.parametrize("tool", ["tesseract", "ocr_extract"])
def test_unstable_condition_fails_first_ocr_call_and_delays_some_later_calls(tool):
    condition = EnvironmentCondition(**load_builtin_conditions()["unstable"])
    injector = ToolFaultInjector(condition.tools, (), 0, FaultLog())
    first_effect, *later_effects = (injector.select_effect(tool, []) for _ in range(500))
    assert first_effect.exit_code == 75
    assert {(effect.exit_code, effect.wait) for effect in later_effects} == {(None, 0), (None, 5)}
    assert 170 < sum(effect.wait > 0 for effect in later_effects) < 230


@pytest.mark.sandbox
async def test_withheld_python_exits_with_127(tmp_path):
    result = await execute_rollout(
        tmp_path, "python3 -V; echo $?", conditions=[{"name": "bare", "withhold": ["python3"]}]
    )
    assert result.last_message == "127\n"


@pytest.mark.sandbox
async def test_insufficient_condition_withholds_soffice_and_limits_cpus(tmp_path):
    result = await execute_rollout(tmp_path, "nproc; soffice --version; echo $?", conditions=["insufficient"])
    assert result.last_message == "1\n127\n"


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("limit", "command", "kind"),
    [
        ({"memory_mb": 64}, "python3 -c 'import time; kept = b\"x\" * 200_000_000; time.sleep(60)'", "memory"),
        ({"storage_mb": 2}, "for name in a b c; do head -c 1M /dev/urandom > ~/$name; done; sleep 60", "disk"),
    ],
)
async def test_exceeded_resource_limit_stops_agent_and_keeps_output(tmp_path, limit, command, kind):
    result = await execute_rollout(tmp_path, f"touch begun; {command}", conditions=[{"name": "small", **limit}])
    assert (result.rollout.ending, result.triggered_faults) == ("out_of_resources", [kind])
    assert result.files == ["begun", "index.html"]


@pytest.mark.sandbox
async def test_tool_succeeds_after_max_injections(tmp_path):
    conditions = make_tool_fault_conditions("rev", kind="BUSY", exit_code=75, stderr="Try later.")
    result = await execute_rollout(
        tmp_path, "exec 2>&1; rev <<< abc; echo $?; bash -lc rev <<< abc", conditions=conditions
    )
    assert result.last_message == "Try later.\n75\ncba\n"
    assert [(fault.event, fault.target) for fault in result.faults] == [("hit", "rev"), ("skip", "rev")]


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("fault", "expected_output"),
    [
        ({"kind": "DELAYED_RESPONSE", "delay_seconds": 1}, "cba\n0\n"),
        ({"kind": "NONDETERMINISTIC_TIMEOUT", "min_timeout_seconds": 1, "max_timeout_seconds": 1.1}, "124\n"),
    ],
)
async def test_delay_and_timeout_faults_slow_tool_call(tmp_path, fault, expected_output):
    result = await execute_rollout(
        tmp_path, "rev <<< abc; echo $?", conditions=make_tool_fault_conditions("rev", **fault)
    )
    assert result.last_message == expected_output and result.rollout.seconds >= 0.9


@pytest.mark.sandbox
async def test_missing_field_fault_modifies_only_written_file(tmp_path):
    event = r"printf 'SUMMARY:Tea\r\nDESCRIPTION;LANGUAGE=en:One\r\n two\r\nEND:VEVENT\r\n' > first.ics"
    conditions = make_tool_fault_conditions("cp", kind="OUTPUT_FIELD_MISSING", fields=["DESCRIPTION"])
    result = await execute_rollout(tmp_path, f"{event}; cp first.ics second.ics", conditions=conditions)
    assert (result.output_directory / "second.ics").read_bytes() == b"SUMMARY:Tea\r\nEND:VEVENT\r\n"
    assert b"DESCRIPTION" in (result.output_directory / "first.ics").read_bytes()


def test_fault_sampling_follows_seed_and_probability():
    faults = ToolFaultConfig(tools={"ocr": {"faults": [{"kind": "BUSY", "probability": 0.3}]}})

    def list_failure_flags(seed):
        injector = ToolFaultInjector(faults, (), seed, FaultLog())
        return [injector.select_effect("ocr", []).exit_code == 1 for _ in range(500)]

    assert list_failure_flags(0) == list_failure_flags(0) != list_failure_flags(1)
    assert 120 < sum(list_failure_flags(0)) < 180


def test_published_config_injects_only_two_faults(shared_directory):
    log = FaultLog()
    config = read_fault_file("tools", shared_directory / "data/dumate/task_1/tool_faults.yaml")
    injector = ToolFaultInjector(config, (), 0, log)
    for tool in list(injector.faulty_tools) * 20:
        injector.select_effect(tool, [])
    injected_kinds = [fault.kind for fault in log.faults if fault.event == "hit"]
    assert injected_kinds == ["OCR_TEMPORARY_UNAVAILABLE", "CALENDAR_PERMISSION_DENIED"]
