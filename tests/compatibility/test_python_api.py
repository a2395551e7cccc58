"""The documented Python API. Names are strings in `data/python_api.json`, so a refactoring tool cannot update them."""

import ast
import inspect
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import pytest

import refuto
from refuto.integrations.remote_judge import RemoteJudge
from tests.compatibility.released_store import load_pin

PYTHON_API = load_pin("python_api")
# These modules import their host tools, which are not installed.
HOST_MODULES = {"refuto.integrations.harbor_verifier", "refuto.integrations.inspect_scorer"}


def read_signature_from_source(module_name, qualified_name):
    """Return a function's signature without importing `module_name`. Its defaults must be literals."""
    node = ast.parse(Path(find_spec(module_name).origin).read_text(encoding="utf-8"))
    for name in qualified_name.split("."):
        (node,) = [child for child in node.body if getattr(child, "name", None) == name]
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return inspect.signature(eval(f"lambda {ast.unparse(node.args)}: None"))


def describe_parameters(reference):
    """Return the parameters of `module:qualified.name`, such as `task`, `timeout=None` or `keyword key=None`."""
    module_name, qualified_name = reference.split(":")
    if module_name in HOST_MODULES:
        signature = read_signature_from_source(module_name, qualified_name)
    else:
        signature = inspect.signature(resolve_name(reference))
    descriptions = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            descriptions.append("**")  # Callers cannot use its name.
        else:
            prefix = "keyword " if parameter.kind is parameter.KEYWORD_ONLY else ""
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            descriptions.append(f"{prefix}{parameter.name}{default}")
    return descriptions


def select_positional_parameters(descriptions):
    return [description for description in descriptions if not description.startswith(("keyword ", "**"))]


def test_package_keeps_exports():
    assert set(PYTHON_API["exports"]) <= set(refuto.__all__)
    for name in PYTHON_API["exports"]:
        assert getattr(refuto, name).__name__ == name


@pytest.mark.parametrize("reference", PYTHON_API["exceptions"])
def test_exception_derives_from_refuto_error(reference):
    assert issubclass(resolve_name(reference), refuto.RefutoError)


@pytest.mark.parametrize("reference", PYTHON_API["signatures"])
def test_signature_accepts_released_calls(reference):
    expected, actual = PYTHON_API["signatures"][reference], describe_parameters(reference)
    expected_positional = select_positional_parameters(expected)
    assert select_positional_parameters(actual)[: len(expected_positional)] == expected_positional
    assert set(expected) <= set(actual)
    added_parameters = set(actual) - set(expected) - {"**"}
    assert [description for description in added_parameters if "=" not in description] == []


def test_integrations_keep_options():
    assert set(PYTHON_API["integration_options"]) <= set(RemoteJudge.model_json_schema()["properties"])
