"""Commands, HTTP routes, settings and JSON keys of release 0.1.0. Additions pass; removals and changes fail."""

import json
from contextlib import closing

from fastapi import FastAPI
from typer.main import get_command

from refuto.archive import Archive
from refuto.archive.review_queries import ReviewSettings
from refuto.client_transport import ClientSettings
from refuto.evidence.apps.settings import AppSettings
from refuto.evidence.browser.settings import BrowserSettings
from refuto.evidence.documents.libreoffice_converter import OfficeSettings
from refuto.evidence.documents.parser_workers import ReaderSettings
from refuto.evidence.documents.speech_transcription import SpeechSettings
from refuto.evidence.submission_unpacker import UnpackSettings
from refuto.models.settings import ModelSettings
from refuto.service.asgi_app import ROUTERS
from refuto.service.cli import build_app
from refuto.service.settings import ServiceSettings
from refuto.settings import Settings
from tests.compatibility.released_store import find_differences, invoke_command, load_pin
from tests.support.run_factory import make_run

SETTINGS_CLASSES = [
    AppSettings,
    BrowserSettings,
    ClientSettings,
    ModelSettings,
    OfficeSettings,
    ReaderSettings,
    ReviewSettings,
    ServiceSettings,
    Settings,
    SpeechSettings,
    UnpackSettings,
]


def describe_arity(parameter):
    """Return how a command-line parameter is given, such as `optional flag` or `required values`."""
    if getattr(parameter, "is_flag", False):
        arity = "flag"
    else:
        arity = "values" if parameter.multiple or parameter.nargs == -1 else "value"
    return f"{'required' if parameter.required else 'optional'} {arity}"


def collect_commands(command, command_path="refuto"):
    """Return the flags of each command, and its arguments by index under the names that `--help` shows."""
    if subcommands := getattr(command, "commands", None):
        return {
            path: description
            for name, subcommand in subcommands.items()
            for path, description in collect_commands(subcommand, f"{command_path} {name}").items()
        }
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    parameters = {
        f"argument {index}": f"{argument.metavar or argument.name.upper()}: {describe_arity(argument)}"
        for index, argument in enumerate(arguments)
    }
    for option in command.params:
        if option not in arguments:
            parameters |= dict.fromkeys([*option.opts, *option.secondary_opts], describe_arity(option))
    return {command_path: parameters}


def collect_routes():
    """Return the path, query, header, form and JSON body parameters of each API route and page."""
    app = FastAPI()
    for router in ROUTERS:
        for route in router.routes:
            # Pages are excluded from the published schema, so each endpoint is registered again without that option.
            app.add_api_route(
                route.path, route.endpoint, methods=route.methods, dependencies=route.dependencies, response_model=None
            )
    openapi = app.openapi()
    routes = {}
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            parameters = {
                f"{parameter['in']} {parameter['name']}": parameter["required"]
                for parameter in operation.get("parameters", [])
            }
            for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
                reference = content["schema"].get("anyOf", [content["schema"]])[0]["$ref"]
                schema = openapi["components"]["schemas"][reference.rpartition("/")[2]]
                location = "json" if media_type == "application/json" else "form"
                parameters |= {f"{location} {key}": key in schema.get("required", []) for key in schema["properties"]}
            routes[f"{method.upper()} {path}"] = {
                name: "required" if is_required else "optional" for name, is_required in parameters.items()
            }
    return routes


def collect_environment_variables():
    return {
        (field.validation_alias or settings_class.model_config["env_prefix"] + name).upper()
        for settings_class in SETTINGS_CLASSES
        for name, field in settings_class.model_fields.items()
    }


def collect_key_paths(value, key_path=""):
    """Return the path of every key in a JSON `value`, such as `.boards[].kind`."""
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, f"{key_path}[]")}
    if isinstance(value, dict):
        return {
            path
            for key, item in value.items()
            for path in {f"{key_path}.{key}", *collect_key_paths(item, f"{key_path}.{key}")}
        }
    return set()


def collect_comparison_key_paths(settings):
    """Add runs that populate every section of `refuto compare --json` to the store, and return its key paths."""
    with closing(Archive(settings)) as archive:
        for judge, verdicts in {"openai:first": "PP", "openai:second": "PF"}.items():
            for agent, condition in [("a", "clean"), ("b", "clean"), ("a", "unstable")]:
                labels = {"agent": agent, "condition": condition, "track": "example"}
                for task_id in ("t1", "t2"):
                    archive.save_run(make_run(task_id, verdicts, judge=judge, cost=1, **labels))
    return collect_key_paths(json.loads(invoke_command("compare", "--partial", "--json")))


def test_commands_keep_flags_and_argument_order():
    assert find_differences(load_pin("commands"), collect_commands(get_command(build_app()))) == []


def test_commands_resolve_when_loaded_individually():
    """`refuto COMMAND` imports only that command's module, by a name that refactoring tools do not update."""
    for command_path in load_pin("commands"):
        invoke_command(*command_path.split()[1:], "--help")


def test_routes_keep_parameters():
    assert find_differences(load_pin("routes"), collect_routes()) == []


def test_settings_keep_environment_variables():
    assert set(load_pin("environment_variables")) - collect_environment_variables() == set()


def test_compare_json_keeps_keys(project_directory, settings):
    assert set(load_pin("comparison_keys")) - collect_comparison_key_paths(settings) == set()
