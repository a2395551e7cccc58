"""The reference sections of docs/judging.md and docs/python.md match the code."""

import inspect
import re

import pytest

import refuto
import refuto.service.errors
from refuto import api, errors
from refuto.client import Client, ServiceError
from refuto.judge.graph import render_mermaid_diagram
from refuto.schema.review import ReviewItem
from tests.docs.markdown_pages import parse_code_blocks, read_page


def read_section(page_name, heading):
    """Return the text from `heading` to the next heading of any level."""
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#+ |\Z)", read_page(page_name), re.MULTILINE | re.DOTALL)[1]


def collect_first_column_names(markdown):
    """Return the contents of the code spans in the first column of every table."""
    cells = re.findall(r"^\| (\[?`.*?) \|", markdown, re.MULTILINE)
    return {name for cell in cells for name in re.findall(r"`(.+?)`", cell)}


def list_class_tree(base_class):
    """Return `base_class` and its descendants, except those that tests define."""
    subclasses = [subclass for subclass in base_class.__subclasses__() if subclass.__module__.startswith("refuto.")]
    return [base_class, *(descendant for subclass in subclasses for descendant in list_class_tree(subclass))]


def format_signature(function):
    """Return the parameters of a method without `self` and without annotations."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def test_graph_diagram_is_current():
    (diagram,) = [block.content for block in parse_code_blocks(read_page("judging")) if block.language == "mermaid"]
    assert diagram == render_mermaid_diagram(), "Copy the output of render_mermaid_diagram() into docs/judging.md."


def test_error_code_table_lists_every_code():
    class_codes = {error_class.error_code for error_class in list_class_tree(errors.RefutoError)}
    constant_codes = {value for name, value in vars(errors).items() if name.isupper() and isinstance(value, str)}
    assert collect_first_column_names(read_section("judging", "Error codes")) == class_codes | constant_codes


def test_export_table_lists_every_exported_name():
    assert collect_first_column_names(read_section("python", "Exported names")) == set(refuto.__all__)


def test_method_tables_list_every_client_method_with_its_signature():
    page = read_page("python")
    signatures = {
        name + format_signature(method)
        for name, method in inspect.getmembers(Client, inspect.isfunction)
        if not name.startswith("_")
    }
    assert {name for name in collect_first_column_names(page) if "(" in name} | {"close()"} == signatures
    assert "`close()`" in page
    assert f"`Client{format_signature(Client.__init__)}`" in page


def test_exception_tables_list_every_exception_with_its_base_class():
    error_classes = [
        error_class for error_class in list_class_tree(errors.RefutoError) if error_class.__module__ == errors.__name__
    ]
    documented_bases = dict(re.findall(r"^\| `(\w+)` \| `(\w+)` \|", read_section("python", "Exceptions"), re.M))
    assert documented_bases == {
        error_class.__name__: error_class.__base__.__name__ for error_class in [*error_classes, ServiceError]
    }


@pytest.mark.parametrize(
    "data_class",
    [
        refuto.Submission,
        api.Judging,
        api.RunInfo,
        api.RunDetail,
        api.BatchSummary,
        api.BatchInfo,
        api.TaskInfo,
        api.ImportSummary,
        ReviewItem,
    ],
)
def test_field_table_lists_every_field(data_class):
    documented_fields = collect_first_column_names(read_section("python", data_class.__name__))
    assert documented_fields == set(inspect.get_annotations(data_class))
