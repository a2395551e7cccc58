"""Tests of decoy file creation and removal."""

import tempfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.harness.conditions.decoy_files import add_decoys
from refuto.harness.conditions.fault_log import FaultLog
from tests.support.file_trees import write_tree
from tests.support.rollout_runner import execute_rollout, write_web_task


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("level", "file_count", "decoy_count"),
    [
        ("low", 1, 1),
        ("low", 5, 2),
        ("low", 20, 3),
        ("medium", 1, 2),
        ("medium", 5, 6),
        ("medium", 20, 6),
        ("high", 2, 6),
        ("high", 20, 10),
    ],
)
async def test_decoys_are_visible_to_agent_and_removed_from_output(tmp_path, level, file_count, decoy_count):
    write_web_task(
        tmp_path / "task", {f"baseline/data/{index}.csv": f"total,{index}" for index in range(1, file_count)}
    )
    result = await execute_rollout(tmp_path, "find . -type f | wc -l", conditions=[f"noisy-{level}"])
    assert int(result.last_message) == file_count + decoy_count
    assert (len(result.faults), len(result.files)) == (decoy_count, file_count)


@pytest.mark.sandbox
async def test_modified_or_referenced_decoy_is_kept_in_output(tmp_path):
    write_web_task(tmp_path / "task", {"baseline/app.js": "let a = 1", "baseline/style.css": "p {}"})
    decoy_function = 'decoy() { ls | grep "$1" | grep -v "^$1\\.[a-z]*$" | head -1; }'
    command = f'{decoy_function}; decoy app >> index.html; echo more >> "$(decoy style)"'
    result = await execute_rollout(tmp_path, command, conditions=["noisy-high"])
    original_by_decoy = {fault.target: fault.details["of"] for fault in result.faults}
    assert sorted(original_by_decoy[name] for name in result.files if name in original_by_decoy) == [
        "app.js",
        "style.css",
    ]
    assert set(result.files) - original_by_decoy.keys() == {"app.js", "index.html", "style.css"}


@settings(max_examples=40)
@given(
    st.dictionaries(st.sampled_from(["a.txt", "a_old.txt", "a_v1.txt", "b", "数据.csv", ".env"]), st.binary()),
    st.text(max_size=5),
)
@pytest.mark.slow
def test_add_decoys_preserves_inputs_and_is_deterministic(files, seed):
    def create_decoys():
        with tempfile.TemporaryDirectory() as directory:
            for name, content in files.items():
                Path(directory, name).write_bytes(content)
            decoys = add_decoys(Path(directory), "high", seed, FaultLog())
            assert {name: Path(directory, name).read_bytes() for name in files} == files
            return decoys

    decoys = create_decoys()
    assert decoys == create_decoys() and len(decoys) == min(3 * len(files.keys() - {".env"}), 10)


def test_spreadsheet_decoy_is_valid_and_has_changed_numbers(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Sales", 1200])
    workbook.save(tmp_path / "sales.xlsx")
    write_tree(tmp_path, {"sales.csv": "Sales,1200"})
    log = FaultLog()
    decoys = add_decoys(tmp_path, "high", "0", log)
    copies = [fault for fault in log.faults if fault.details["type"] == "outdated_copy"]
    decoy_by_original = {fault.details["of"]: fault.target for fault in copies}
    with (tmp_path / decoy_by_original["sales.xlsx"]).open("rb") as file:
        [(label, amount)] = openpyxl.load_workbook(file).active.values
    assert label == "Sales" and 1200 < amount < 1400
    assert 1200 < int(decoys[decoy_by_original["sales.csv"]].removeprefix(b"Sales,")) < 1400


@pytest.mark.parametrize("file_count", [1, 30])
def test_high_noise_adds_stale_intermediates_and_unrelated_documents(tmp_path, file_count):
    write_tree(tmp_path, {f"{index}.csv": "item,amount\n" + "Tea,100\n" * 5 for index in range(file_count)})
    log = FaultLog()
    decoys = add_decoys(tmp_path, "high", "0", log)
    row_counts = {fault.details["type"]: decoys[fault.target].count(b"Tea,") for fault in log.faults}
    assert row_counts == {"outdated_copy": 5, "stale_intermediate": 3, "unrelated_document": 0}
