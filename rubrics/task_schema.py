"""The JSON Schema of task.yaml, for editors."""

from typing import Any

from pydantic import TypeAdapter

from refuto.rubrics.benchmarks.askstream.ask_task import AskTaskConfig
from refuto.rubrics.tasks.file_task import FileTask
from refuto.rubrics.tasks.web_task import WebTask


def build_task_schema() -> dict[str, Any]:
    schema = TypeAdapter[Any](WebTask | FileTask | AskTaskConfig).json_schema()
    definitions = schema["$defs"]
    # The short forms that the loaders expand before validating.
    for model_name, key in (("WebTask", "criteria"), ("Artifact", "criteria"), ("FileTask", "artifacts")):
        array_schema = definitions[model_name]["properties"][key]
        array_schema["items"] = {"anyOf": [{"type": "string"}, array_schema["items"]]}
    for model_name, key in (("FileTask", "checks"), ("AskTaskConfig", "asks")):
        definitions[model_name]["properties"][key] = {
            "anyOf": [{"type": "string"}, definitions[model_name]["properties"][key]]
        }
    for model_name in ("WebCriterion", "RubricCriterion", "FileTask"):
        definitions[model_name]["required"].remove("id")
    _accept_numbers_as_text(schema)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A Refuto task", **schema}


def _accept_numbers_as_text(node: object) -> None:
    """`value: 80` is read as the text 80, so an editor must not flag it."""
    if isinstance(node, dict):
        if node.get("type") == "string" and "enum" not in node and "const" not in node:
            node["type"] = ["string", "number"]
        node = list(node.values())
    for child in node if isinstance(node, list) else []:
        _accept_numbers_as_text(child)
