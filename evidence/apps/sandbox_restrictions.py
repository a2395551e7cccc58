"""Detects the restriction of the sandbox or the host that caused an app to fail.

A submission can trigger any of these deliberately. That leaves it unscored, which earns nothing.
"""

import platform
import re
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from refuto.errors import APP_LIMIT_EXCEEDED, DEPENDENCY_UNAVAILABLE, LAUNCH_PLAN_UNKNOWN, MissingToolError
from refuto.evidence.app_protocol import Restriction
from refuto.evidence.sandbox import find_toolchain
from refuto.evidence.sandbox.resource_monitor import ResourceLimitKind

NOT_IN_REGISTRY = Restriction(
    DEPENDENCY_UNAVAILABLE,
    "A dependency comes from git, a URL or another index, and only your registry can be reached. Publish it there.",
)
NO_WHEEL = Restriction(
    DEPENDENCY_UNAVAILABLE,
    "A Python package has no wheel for this interpreter, and did not build offline. Put a wheel in the package index.",
)
INSTALL_SCRIPT = Restriction(
    DEPENDENCY_UNAVAILABLE,
    "A package's install script failed in the sandbox, which has no network. If the script compiles code, install "
    "make, g++ and the Node.js headers. If it downloads a binary, use a package that contains it.",
)
NETWORK = Restriction(
    DEPENDENCY_UNAVAILABLE, "The app's build or server needs the network, and has none. Bundle what it fetches."
)
DATABASE_SERVER = Restriction(
    DEPENDENCY_UNAVAILABLE,
    "The app needs a database server, such as PostgreSQL, MySQL, MongoDB or Redis, and the sandbox has none. "
    "Ask for an embedded database, or start the server in the task's `start`.",
)
SECRET = Restriction(
    DEPENDENCY_UNAVAILABLE,
    "The app needs an environment variable, such as a key or a database URL, and the sandbox passes none. "
    "Set it in the task's `start`.",
)
PRIVILEGED_PORT = Restriction(
    DEPENDENCY_UNAVAILABLE,
    "The app listens on a port below 1024, which the sandbox forbids. Give it another port in the task's `start`.",
)
UNMANAGED_PACKAGES = Restriction(
    DEPENDENCY_UNAVAILABLE,
    "The app did not start, and Refuto installs packages only for JavaScript and Python. Vendor its dependencies.",
)
UNKNOWN_PLAN = Restriction(
    LAUNCH_PLAN_UNKNOWN,
    "Refuto found no command that starts the app. Add `start` to the task, or use a model, which reads the README.",
)
SLOW_START = Restriction(
    APP_LIMIT_EXCEEDED, "The server was still starting at its timeout. Increase REFUTO_START_SECONDS."
)

_LIMIT_SETTINGS: dict[ResourceLimitKind, str] = {
    "time": "REFUTO_BUILD_SECONDS",
    "memory": "REFUTO_APP_MEMORY_MB",
    "processes": "REFUTO_APP_PROCESSES",
    "disk": "REFUTO_APP_DISK_MB",
}
_UNROUTABLE_PATTERN = re.compile(r"\b(?:ENETUNREACH|ENOTCACHED)\b|Network is unreachable")
"""The network errors that involve no packet, so that `withheld_services` cannot observe them."""
_LOOKUP_ERROR_PATTERN = re.compile(
    r"\b(?:EAI_AGAIN|ENOTFOUND)\b|failure in name resolution|Could not resolve host|Name or service not known|dns error"
)
_DATABASE_SOCKET_PATTERN = re.compile(r"\.s\.PGSQL\.|mysqld?\.sock")
SECRET_NAME_REGEX = r"\b(?!ERR_)[A-Z][A-Z0-9_]{0,60}_(?:KEY|SECRET|TOKEN|URL|URI|PASSWORD|DSN|HOST|CLIENT_ID)\b"
_ABSENCE = r"(?i:missing|not (?:set|found|defined|configured|provided)|must be (?:set|provided)|required|undefined)"
_SECRET_PATTERN = re.compile(
    rf"{SECRET_NAME_REGEX}.{{0,80}}{_ABSENCE}"
    rf"|(?:{_ABSENCE}|KeyError|(?i:please (?:set|define|add))).{{0,80}}{SECRET_NAME_REGEX}"
    r"|(?i:(?:invalid|missing)(?: required)? environment variable|missing (?:credentials|api key))"
    r"|parameter to `openUri\(\)`|supabase(?:Url|Key) is required|validation errors? for \w*Settings"
)
_MISSING_BINARY_PATTERN = re.compile(
    r"locate the bindings file|\w\.node\b|did not initialize yet|install(?:ed)? correctly|Could not find Chrom"
)
_NEWER_NODE_PATTERN = re.compile(
    r"node: (?:bad option|--[\w-]+ is not allowed)|Node\.js v?[\d.]+ is not supported"
    r"|(?:requires|upgrade) (?:your )?Node(?:\.js)?\b|Node\.js version .{1,40} is required"
    r"|Unknown file extension \"\.m?ts\"|[$>] node [\w./-]+\.m?ts\b"
)
_STATED_NODE_RANGE_PATTERN = re.compile(r"(?:version:?|requires Node(?:\.js)?) \"?([>=^v]*\d[\d.]*\d\+?)")
_NODE_VERSIONS_BY_BUILTIN = {"node:sqlite": ">=22.13"}
_PRIVILEGED_PORT_PATTERN = re.compile(r"listen EACCES|bind.{0,80}\s+.{0,40}[Pp]ermission denied", re.DOTALL)
_MISSING_PROGRAM_PATTERN = re.compile(r"([\w.+-]{1,40})'?: (?:command )?(?:not found|No such file or directory)")
_SYSTEM_PROGRAM_PATTERN = re.compile(
    r"docker(?:-compose)?|php|composer|ruby|bundle|go|cargo|java|mvn|gradle|dotnet|mix|perl|hugo|python[\d.]*|py|make"
    r"|g\+\+|gcc|git|curl|wget|sqlite3|psql|mongod|redis-server|ffmpeg|poetry|pipenv|pdm|conda|node|npm|npx|lsof"
)
_WRONG_COMMAND_PATTERN = re.compile(
    r"(?im)^usage:|attempted relative import|Could not import module|not found in module|Failed to find Flask"
    r"|can't open file|command not found|Missing script|Address already in use|EADDRINUSE|sys\.argv|process\.argv"
    r"|Directory '.{1,200}' does not exist"
)
_LOWER_BOUND_PATTERN = re.compile(r"\s*(?:[>=^~v]+\s*)?(\d{1,4})(?:\.(\d{1,4}))?")


def describe_exceeded_limit(kind: ResourceLimitKind) -> Restriction:
    return Restriction(APP_LIMIT_EXCEEDED, f"The app exceeded the limit on {kind}. Increase {_LIMIT_SETTINGS[kind]}.")


def describe_missing_program(name: str) -> Restriction:
    return Restriction(MissingToolError.error_code, f"The app needs {name}, which is not on PATH. Install it.")


def describe_unset_variable(name: str) -> Restriction:
    return Restriction(
        DEPENDENCY_UNAVAILABLE,
        f"The app reads the environment variable {name}, which the sandbox lacks. Set it in the task's `start`.",
    )


def describe_node_requirement(version_range: str | None = None, requirer: str = "The app") -> Restriction:
    """Return the restriction for a `requirer` that needs `version_range` of Node.js, or an unknown newer version."""
    requirement = f"Node.js {_sanitize_text(version_range)}" if version_range else "a newer Node.js"
    return Restriction(
        MissingToolError.error_code,
        f"{_sanitize_text(requirer)} needs {requirement}, and Refuto runs apps with Node.js "
        f"{'.'.join(map(str, _get_node_version()))}. Put such a version first on PATH.",
    )


def describe_python_requirement(specifier: str, requirer: str = "The app") -> Restriction:
    return Restriction(
        MissingToolError.error_code,
        f"{_sanitize_text(requirer)} needs Python {_sanitize_text(specifier)}, and Refuto runs apps with Python "
        f"{platform.python_version()}. Run Refuto with such a version.",
    )


def has_network_error(log: str) -> bool:
    return bool(_LOOKUP_ERROR_PATTERN.search(log) or _UNROUTABLE_PATTERN.search(log))


def detect_log_restriction(log: str, *, has_failed_install_script: bool = False) -> Restriction | None:
    """Return the restriction that the output of a failed command or request indicates, or None."""
    if has_failed_install_script and _MISSING_BINARY_PATTERN.search(log):
        return INSTALL_SCRIPT
    if builtin := re.search(r"No such built-in module: (node:\w+)", log):
        return describe_node_requirement(_NODE_VERSIONS_BY_BUILTIN.get(builtin[1]), builtin[1])
    if match := _NEWER_NODE_PATTERN.search(log):
        stated_range = _STATED_NODE_RANGE_PATTERN.search(log, match.start(), match.end() + 200)
        return describe_node_requirement(stated_range[1] if stated_range else None)
    if removed := re.search(r"No module named '(pkg_resources|distutils|imp|cgi)'", log):
        return describe_python_requirement("<3.13" if removed[1] == "cgi" else "<3.12", f"The module {removed[1]}")
    if program := next(filter(_SYSTEM_PROGRAM_PATTERN.fullmatch, _MISSING_PROGRAM_PATTERN.findall(log)), None):
        return describe_missing_program(program)
    if _PRIVILEGED_PORT_PATTERN.search(log):
        return PRIVILEGED_PORT
    if _DATABASE_SOCKET_PATTERN.search(log):
        return DATABASE_SERVER
    if _UNROUTABLE_PATTERN.search(log):
        return NETWORK
    return SECRET if _SECRET_PATTERN.search(log) else None


def may_be_wrong_command(log: str, exit_status: int) -> bool:
    """Return whether a server that did not listen may work with another command, arguments or working directory."""
    return exit_status == 0 or _WRONG_COMMAND_PATTERN.search(log) is not None


def detect_node_requirement(version_ranges: Mapping[str, str]) -> Restriction | None:
    """Return the restriction if one of `version_ranges`, such as `^20.19 || >=22`, excludes this Node.js as too old.

    The keys of `version_ranges` name what requires each range.
    """
    for requirer, version_range in version_ranges.items():
        if (min_version := _parse_min_version(version_range)) and min_version > _get_node_version():
            return describe_node_requirement(version_range, requirer)
    return None


def _sanitize_text(text: str) -> str:
    return re.sub(r"[^ -~]", "", text[:80])


def _parse_min_version(version_range: str) -> tuple[int, ...]:
    """Return the lowest (major, minor) version that `version_range` allows, or () if it is unbounded."""
    bounds = (_LOWER_BOUND_PATTERN.match(option) for option in version_range[:1000].split("||"))
    return min((int(bound[1]), int(bound[2] or 0)) if bound else () for bound in bounds)


def _get_node_version() -> tuple[int, ...]:
    return _read_node_version(find_toolchain("node").program)


@cache
def _read_node_version(program: Path) -> tuple[int, ...]:
    result = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    return tuple(map(int, re.findall(r"\d+", result.stdout)))
