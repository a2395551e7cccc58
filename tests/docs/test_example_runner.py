"""The runner must report an incorrect example, or the tests of the pages prove nothing."""

from contextlib import closing

import pytest

from refuto.errors import TaskError
from tests.docs.example_runner import ExampleRunner, matches_output


def collect_failures(markdown, directory):
    with closing(ExampleRunner(directory, state_directory=directory)) as runner:
        runner.run_page(markdown)
    return runner.failures


@pytest.mark.parametrize(
    ("expected_output", "actual_output", "is_match"),
    [
        ("a   b\n", "a\nb", True),
        ("a\n...\nd", "a b c d", True),
        ("run 0123456789ab in 1.5 s at 127.0.0.1:8000", "run ba9876543210 in 12 s at 127.0.0.1:41234", True),
        ("strict 0.5", "strict 1.0", False),
        ("PASS", "PASS FAIL", False),
        ("", "warning", False),
    ],
)
def test_output_comparison(expected_output, actual_output, is_match):
    assert matches_output(expected_output, actual_output) == is_match


@pytest.mark.parametrize(
    ("markdown", "failure_count"),
    [
        ("```console\n$ echo a \\\n  b\na b\n```", 0),
        ("```console\n$ echo a\nb\n```", 1),
        ("```console\n$ false | cat\n```", 1),
        ("```console\n$ (exit 2)\n$ echo $?\n2\n```", 0),
        ("```console\n$ export NAME=a; mkdir b; cd b\n$ echo $NAME ${PWD##*/}\na b\n```", 0),
        ('```text title="a/b.txt"\nc\n```\n```console\n$ cat a/b.txt\nc\n```', 0),
        ("```python\nprint(1)\n```\n```text\n1\n```", 0),
        ("```python\nprint(1)\n```\n```text\n2\n```", 1),
        ("```python\nraise ValueError\n```", 1),
        ("```console\n$ make check\nok\n$ .venv/bin/python benchmarks/witnesses.py\nok\n```", 0),
        ("```sh\nfalse\n```", 0),
    ],
)
def test_runner_reports_only_incorrect_examples(markdown, failure_count, tmp_path):
    assert len(collect_failures(markdown, tmp_path)) == failure_count


def test_invalid_task_file_raises(tmp_path):
    with pytest.raises(TaskError):
        collect_failures('```yaml title="task.yaml"\nunknown_key: 1\n```', tmp_path)
