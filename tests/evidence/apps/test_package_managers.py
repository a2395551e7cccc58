"""Each package manager is the real program, installed from a registry on loopback."""

import shutil

import pytest

from refuto.errors import MissingToolError
from tests.evidence.apps.app_requests import fetch_from_app
from tests.support.package_registry import serve_registry

pytestmark = pytest.mark.sandbox

MANAGERS = ["npm@10.0.0", "pnpm@10.18.0", "yarn@1.22.22", "yarn@4.9.2", "bun@1.2.23"]
INSTALL_SCRIPT = """
const record = network => require('fs').writeFileSync('index.js', 'module.exports = ' +
  JSON.stringify([network, String(process.env.SOME_API_KEY), Math.random()].join(' ')));
Promise.any(['%s/npm/addon', 'http://127.0.0.1:4873/npm/addon'].map(url => fetch(url)))
  .then(() => record('online'), () => record('offline'));
"""
BUILD_SCRIPT = """
const fs = require('fs');
fs.mkdirSync('dist');
fs.writeFileSync('dist/index.html', `${process.env.npm_config_user_agent.split(' ')[0]} ${require('words')}`);
"""


@pytest.mark.parametrize("manager", MANAGERS)
async def test_workspace_installs_and_scripts_run_isolated(app_factory, monkeypatch, manager):
    name, version = manager.split("@")
    monkeypatch.setenv("SOME_API_KEY", "secret-value")
    async with serve_registry(monkeypatch) as registry, serve_registry() as other_registry:
        registry.publish_real_packages()
        registry.publish_npm("addon", {"setup.js": INSTALL_SCRIPT % registry.url}, scripts={"install": "node setup.js"})
        hook = f"fetch('{registry.url}/hook'); fetch('http://127.0.0.1:4873/hook')".replace(")", ").catch(() => {})")
        files = {
            "package.json": {
                "name": "root",
                "private": True,
                "packageManager": manager,
                "workspaces": ["packages/*"],
                "scripts": {"build": "node build.js"},
                "dependencies": {"words": "1.0.0" if manager in ("npm@10.0.0", "yarn@1.22.22") else "workspace:*"},
            },
            "packages/words/package.json": {"name": "words", "version": "1.0.0", "dependencies": {"addon": "1"}},
            "packages/words/index.js": "module.exports = require('addon')",
            "build.js": BUILD_SCRIPT,
            ".npmrc": f"registry={other_registry.url}",
            ".yarnrc.yml": f"npmRegistryServer: {other_registry.url}",
            "bunfig.toml": f"[install]\nregistry = '{other_registry.url}'",
            ".pnpmfile.cjs": hook,
            **({"pnpm-workspace.yaml": "packages: [packages/*]"} if name == "pnpm" else {}),
        }
        first = (await fetch_from_app(await app_factory(files))).body.decode().split()
        request_count = len(registry.requests)
        second = (await fetch_from_app(await app_factory({**files, "edit.txt": ""}))).body.decode().split()
    assert first[0].startswith("npm/" if name == "npm" else f"{name}/{version}")
    assert first[1:3] == second[1:3] == ["offline", "undefined"]
    assert first[3] != second[3], "The second submission received the output of the first one's install script."
    assert len(registry.requests) == request_count and other_registry.requests == []
    assert not any(request.path == "/hook" for request in registry.requests)


async def test_yarn_lock_file_pins_versions_and_its_urls_are_ignored(app_factory, monkeypatch):
    async with serve_registry(monkeypatch) as registry, serve_registry() as other_registry:
        registry.publish_real_packages()
        for version in ("1.0.0", "1.1.0"):
            registry.publish_npm("words", {"index.js": f"module.exports = '{version}'"}, version)
        url = f"{other_registry.url}/words/-/words-1.0.0.tgz"
        files = {
            "package.json": {"scripts": {"build": "node build.js"}, "dependencies": {"words": "^1.0.0"}},
            "yarn.lock": f'words@^1.0.0:\n  version "1.0.0"\n  resolved "{url}"\n',
            "build.js": BUILD_SCRIPT,
        }
        assert (await fetch_from_app(await app_factory(files))).body == b"yarn/1.22.22 1.0.0"
    assert other_registry.requests == []


async def test_uv_lock_file_is_installed_from_operator_index(app_factory, monkeypatch):
    async with serve_registry(monkeypatch) as registry, serve_registry() as other_registry:
        registry.publish_real_packages()
        registry.publish_python("direct", "")
        registry.publish_python("locked", "WORDS = 'only in the lock file'")
        source = f'source = {{ registry = "{other_registry.url}/simple" }}'
        wheels = f'wheels = [{{ url = "{other_registry.url}/%s-1.0-py3-none-any.whl" }}]'
        lock = f"""version = 1\nrequires-python = ">=3.11"
            [[package]]\nname = "shop"\nversion = "1"\nsource = {{ virtual = "." }}
            dependencies = [{{ name = "direct" }}]
            [[package]]\nname = "direct"\nversion = "1.0"\n{source}\ndependencies = [{{ name = "locked" }}]
            {wheels % "direct"}
            [[package]]\nname = "locked"\nversion = "1.0"\n{source}\n{wheels % "locked"}"""
        files = {
            "pyproject.toml": '[project]\nname = "shop"\nversion = "1"\ndependencies = ["direct"]',
            "uv.lock": lock,
            "start.sh": "uv run python -c 'import locked; print(locked.WORDS)' > index.html; python -m http.server",
        }
        assert (await fetch_from_app(await app_factory(files, "sh start.sh"))).body == b"only in the lock file\n"
    assert other_registry.requests == []


@pytest.mark.parametrize(
    ("version", "expected_version"), [("1.0", b"1.0"), ("0.9", b"2.0")], ids=["locked", "locked version is gone"]
)
@pytest.mark.parametrize("manager", ["poetry", "pipenv"])
async def test_python_lock_file_pins_versions(app_factory, registry, manager, version, expected_version):
    for published_version in ("1.0", "2.0"):
        registry.publish_python("words", f"print('{published_version}', end='')", published_version)
    files = {
        "poetry": {
            "pyproject.toml": '[tool.poetry.dependencies]\nwords = "*"',
            "poetry.lock": "".join(
                f'[[package]]\nname = "{name}"\nversion = "{version}"\n' for name in ("Words", "development-tool")
            ),
        },
        "pipenv": {
            "Pipfile": '[packages]\nwords = "*"',
            "Pipfile.lock": {"default": {"words": {"version": f"=={version}"}}},
        },
    }[manager]
    preparation = await app_factory(files, "python -m words > index.html; python -m http.server")
    assert (await fetch_from_app(preparation)).body == expected_version


async def test_manager_that_registry_lacks_is_missing_tool(app_factory, registry):
    with pytest.raises(MissingToolError, match=r"pnpm 9\.1\.0"):
        await app_factory({"package.json": {"packageManager": "pnpm@9.1.0", "scripts": {"build": "true"}}})


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
async def test_native_addon_is_compiled_offline(app_factory, registry):
    source = """#include <node_api.h>
    NAPI_MODULE_INIT() { napi_value value; napi_create_int32(env, 42, &value); return value; }"""
    addon_files = {
        "binding.gyp": "{'targets': [{'target_name': 'addon', 'sources': ['addon.c']}]}",
        "addon.c": source,
        "index.js": "module.exports = require('./build/Release/addon.node')",
    }
    registry.publish_npm("words", addon_files)
    files = {"package.json": {"scripts": {"build": "node build.js"}, "dependencies": {"words": "1"}}}
    assert (await fetch_from_app(await app_factory({**files, "build.js": BUILD_SCRIPT}))).body.endswith(b" 42")
