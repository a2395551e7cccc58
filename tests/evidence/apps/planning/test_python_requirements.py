import pytest

from refuto.evidence.apps.planning.project_files import ProjectFiles
from refuto.evidence.apps.planning.python_requirements import read_requirements
from refuto.evidence.file_tree import list_files
from tests.support.file_trees import write_tree


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffFlask==3.0\r\n\r\n# web\r\n  jinja2 >= 3 , <4  # why\r\n", ["Flask==3.0", "jinja2<4,>=3"]),
        ("a==1 \\\n  --hash=sha256:00 \\\n  --hash=sha256:11\nb[x,y]", ["a==1", "b[x,y]"]),
        ('a; python_version < "3.9"', ['a; python_version < "3.9"']),
        ("a @ file:///home/me/a\ngit+https://example.test/b\n-e .\n./c\n-f https://example.test", ["a"]),
        ("-r more/base.txt\n-r ../outside.txt\n-r requirements.txt", ["inner"]),
    ],
)
def test_read_requirements_drops_options_urls_and_paths(tmp_path, text, expected):
    write_tree(tmp_path, {"outside.txt": "outer", "app/requirements.txt": text, "app/more/base.txt": "inner"})
    assert read_requirements(ProjectFiles(list_files(tmp_path / "app")), ".").specifiers == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("pyproject.toml", '[project]\ndependencies = ["flask>=3"]', ["flask>=3"]),
        ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.11"\na = "^0.2.1"', ["a==0.2.*,>=0.2.1"]),
        ("Pipfile", '[packages]\na = "*"\nb = {version = "==1.0", extras = ["x"]}', ["a", "b[x]==1.0"]),
    ],
)
def test_read_requirements_includes_toml_manifests(tmp_path, name, text, expected):
    assert read_requirements(ProjectFiles(list_files(write_tree(tmp_path, {name: text}))), ".").specifiers == expected
