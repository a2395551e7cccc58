"""Tests Refuto's requirements against the host tools' upper bounds. `scripts/check-hosts` resolves them in full."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

NEWEST_VERSIONS_FOR_HOSTS = {"fsspec": "2026.6.0"}
"""The newest version of each dependency that a host tool caps. Inspect AI 0.3.299 caps fsspec."""


def test_requirements_accept_versions_that_host_tools_allow():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    specifiers = {requirement.name: requirement.specifier for requirement in map(Requirement, project["dependencies"])}
    assert [name for name, version in NEWEST_VERSIONS_FOR_HOSTS.items() if version not in specifiers[name]] == []
