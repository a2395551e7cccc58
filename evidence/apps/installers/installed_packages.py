"""Lists the installed Node.js packages that have an install script or require a version of Node.js."""

import re
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from refuto.evidence.apps.planning.npm_manifest import NpmManifest
from refuto.evidence.apps.workspace import HOME_NAME
from refuto.evidence.file_tree import walk_directory
from refuto.schema.base_models import FrozenModel

_MANIFEST_PATH_PATTERN = re.compile(r"(?:^|/)node_modules/((?:@[^/]+/)?[^/@.][^/]*)/package\.json$")
_INSTALL_EVENTS = ("preinstall", "install", "postinstall")
_NOTICE_PACKAGES = ("core-js", "core-js-pure", "es5-ext")
"""Their install script only prints a notice."""
_PREBUILT_PACKAGES = ("esbuild", "sharp", "unrs-resolver", "@parcel/watcher", "@swc/core", "@tailwindcss/oxide")
"""In the versions whose binary is an optional dependency, their install script only checks that it was installed."""


class InstalledPackage(FrozenModel):
    """A package in a layer."""

    name: str
    directory: str
    """Relative to the layer."""
    install_events: tuple[str, ...]
    """The names of its install scripts that must run, in order."""
    has_implicit_build: bool
    """Whether it has a binding.gyp and no script that compiles it."""
    node_version_range: str


PACKAGE_LIST_ADAPTER = TypeAdapter(list[InstalledPackage])


def scan_installed_packages(layer: Path) -> list[InstalledPackage]:
    packages = []
    for name, entry in walk_directory(layer, lambda entry: entry.path == str(layer / HOME_NAME)):
        if entry.name == "package.json" and entry.is_file(follow_symlinks=False):
            with suppress(ValidationError):
                if match := _MANIFEST_PATH_PATTERN.search(name):
                    packages.append(_read_package(match[1], name.rpartition("/")[0], Path(entry.path)))
    return sorted(packages, key=lambda package: (-package.directory.count("/node_modules/"), package.directory))


def _read_package(name: str, directory: str, manifest_path: Path) -> InstalledPackage:
    manifest = NpmManifest.model_validate_json(manifest_path.read_bytes())
    events = tuple(event for event in _INSTALL_EVENTS if event in manifest.scripts)
    is_script_redundant = name in _NOTICE_PACKAGES or (name in _PREBUILT_PACKAGES and manifest.optionalDependencies)
    has_build_file = manifest_path.with_name("binding.gyp").exists() and manifest.gypfile is not False
    return InstalledPackage(
        name=name,
        directory=directory,
        install_events=() if is_script_redundant else events,
        has_implicit_build=has_build_file and not {"preinstall", "install"}.intersection(events),
        node_version_range=manifest.node_version_range,
    )
