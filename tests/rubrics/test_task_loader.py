import pytest

from refuto.errors import TaskError
from refuto.rubrics.task_loader import load_task

TASK_YAML = """\
id: café
request: Show the total.
criteria:
  - The page has a footer.
  - id: total
    text: It adds up.
    given:
      day: {example: 2027-01-04, format: date}
    steps:
      - fill: {label: No, value: 07:14}
      - expect: {text: "{{ day }}"}
"""


def write_and_load_task(directory, text, encoding="utf-8"):
    (directory / "task.yaml").write_bytes(text.encode(encoding))
    return load_task(directory)[0]


def test_load_task_assigns_default_ids_and_keeps_scalars_as_strings(tmp_path):
    footer, total = write_and_load_task(tmp_path, TASK_YAML).criteria
    assert (footer.id, footer.witness) == ("c1", None)
    assert (total.steps[0].fill.label, total.steps[0].fill.value) == ("No", "07:14")
    assert total.given["day"].example == "2027-01-04"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encoding_and_line_endings_load_same_task(tmp_path, encoding):
    assert write_and_load_task(tmp_path, TASK_YAML.replace("\n", "\r\n"), encoding) == write_and_load_task(
        tmp_path, TASK_YAML
    )


def test_web_task_round_trips_through_json(tmp_path):
    task = write_and_load_task(tmp_path, TASK_YAML)
    assert type(task).model_validate_json(task.model_dump_json(exclude_defaults=True)) == task


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("steps:", "stesp:", r"task.yaml:9: criteria\[1\].stesp: unknown key. Did you mean 'steps'\?"),
        ("label:", "lable:", r"task.yaml:10: .*Did you mean 'label'\?"),
        ("- fill", "- Fill", r"task.yaml:10: .*Did you mean 'fill'\?"),
        ('"{{ day }}"', "{{ day }}", r"task.yaml:11: .*quotes"),
        ("{{ day }}", "{{ dya }}", r"task.yaml:\d+: .*`dya`"),
        ("It adds up.", "Total: right", r"task.yaml:6: .*quotes around text that holds a colon"),
        ("has a footer.", "says: hello", r"task.yaml:3: .*The page says.*quotes around text that holds a colon"),
        ("    text: It", "\ttext: It", r"task.yaml:6: .*spaces, not tabs"),
        ("id: total", "id: c1", r"2 criteria have the id 'c1'"),
        ("request: Show the total.\n", "", r"request: this is required"),
        ("id: café", "id: a\nid: b", r"task.yaml:2: found duplicate key"),
        ("id: café", "id: a\nbaseline: ../other", r"task.yaml:2: baseline: .*stays inside"),
        ("id: café", "id: a\nbaseline: task.yml", r"task.yml does not exist. Did you mean 'task.yaml'\?"),
        ("id: café", "id: a\nfrozen: abc", r"changed since it was frozen"),
        (TASK_YAML, "", r"is empty"),
        (TASK_YAML, "- a\n- b", r"expected keys and values"),
        (TASK_YAML, "a: &a [*a]", r"limit"),
        (TASK_YAML, "a: " + "[" * 5000, r"limit"),
        (TASK_YAML, "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)), r"limit"),
    ],
    ids=lambda value: value[:16],
)
def test_invalid_task_error_includes_line_number_and_suggestion(tmp_path, old_text, new_text, message):
    with pytest.raises(TaskError, match=message):
        write_and_load_task(tmp_path, TASK_YAML.replace(old_text, new_text))


def test_task_in_legacy_encoding_equals_utf8_task(tmp_path):
    assert write_and_load_task(tmp_path, TASK_YAML, "cp1252") == write_and_load_task(tmp_path, TASK_YAML)


def test_binary_task_file_error_suggests_utf8(tmp_path):
    with pytest.raises(TaskError, match="Save it as UTF-8"):
        write_and_load_task(tmp_path, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01", "latin-1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id:\xa0t\nrequest: Do it.\ncriteria: [Done.]", "no-break space"),
        ("id: t\nrequest:\xa0Do it.\ncriteria: [Done.]", "no-break space"),
        ("```yaml\nid: t\n```", "Markdown fence"),
        ("id: t\nrequest:\ncriteria: [Done.]", "request: this is empty"),
    ],
)
def test_no_break_space_markdown_fence_and_empty_value_get_specific_errors(tmp_path, text, message):
    (tmp_path / "task.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(TaskError, match=message):
        load_task(tmp_path)
