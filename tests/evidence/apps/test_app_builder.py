import asyncio

import pytest

from refuto.errors import MissingToolError, SandboxError
from tests.evidence.apps.app_requests import fetch_from_app
from tests.support.file_trees import read_tree
from tests.support.package_registry import serve_registry

pytestmark = pytest.mark.sandbox

WRITE_PAGE_SCRIPT = "fs.mkdirSync('dist'); fs.writeFileSync('dist/index.html', String(%s))"


def make_project_files(page="require('greeting')", setup_script="", **fields):
    manifest = {"scripts": {"build": "node build.js"}, "dependencies": {"greeting": "^1.0.0"}, **fields}
    return {
        "package.json": manifest,
        "build.js": f"const fs = require('fs'); {setup_script};" + WRITE_PAGE_SCRIPT % page,
    }


@pytest.fixture(autouse=True)
def greeting_package(registry):
    return registry.publish_npm("greeting", {"index.js": "module.exports = 'hello'"})


async def test_build_runs_on_copy_and_ignores_submitted_output(app_factory, tmp_path):
    files = {**make_project_files(), "dist/index.html": "stale"}
    assert (await fetch_from_app(await app_factory(files))).body == b"hello"
    assert read_tree(tmp_path / "app0").keys() == files.keys()


async def test_install_and_build_are_cached_and_builds_do_not_modify_shared_install(app_factory, registry):
    store_modifying_files = make_project_files(
        "Math.random()", "fs.writeFileSync('node_modules/greeting/index.js', '')"
    )
    first, second = await asyncio.gather(app_factory(store_modifying_files), app_factory(store_modifying_files))
    assert (await fetch_from_app(first)).body == (await fetch_from_app(second)).body
    assert len(registry.requests) == 2
    registry.failure_statuses[""] = 503
    assert (await fetch_from_app(await app_factory(make_project_files(name="another")))).body == b"hello"


async def test_build_has_no_network_or_secrets(app_factory, registry, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret-value")
    fetch_script = f"fetch('{registry.url}/from-the-build').catch(() => {{}})"
    preparation = await app_factory(make_project_files("process.env.SOME_API_KEY", fetch_script))
    assert (await fetch_from_app(preparation)).body == b"undefined"
    assert all(request.path.startswith("/npm/greeting") for request in registry.requests)


async def test_layers_are_copied_where_overlays_are_unsupported(app_factory, monkeypatch):
    monkeypatch.setattr("refuto.evidence.sandbox.overlay.is_overlay_supported", lambda _: False)
    script = "fs.writeFileSync('node_modules/greeting/index.js', 'exports.length = 7')"
    modifying_files = make_project_files("require('greeting').length", script)
    assert (await fetch_from_app(await app_factory(modifying_files))).body == b"7"
    server = "require('http').createServer((_, response) => response.end(require('greeting'))).listen(4000)"
    files = {"package.json": {"dependencies": {"greeting": "^1.0.0"}}, "server.js": server}
    assert (await fetch_from_app(await app_factory(files))).body == b"hello"


async def test_real_install_commands_in_scripts_succeed_offline(app_factory, greeting_package):
    lock = {"lockfileVersion": 3, "packages": {"": {}, "node_modules/greeting": greeting_package}}
    files = make_project_files(scripts={"build": "npm ci && npm install && node build.js"})
    assert (await fetch_from_app(await app_factory({**files, "package-lock.json": lock}))).body == b"hello"


async def test_lock_file_pins_versions_and_submitted_registry_urls_are_ignored(app_factory, registry, greeting_package):
    registry.publish_npm("greeting", {"index.js": "module.exports = 'newer'"}, "1.1.0")
    async with serve_registry() as other_registry:
        entry = {**greeting_package, "resolved": f"{other_registry.url}/greeting.tgz"}
        lock = {"lockfileVersion": 3, "packages": {"": {}, "node_modules/greeting": entry}}
        preparation = await app_factory(
            {**make_project_files(), "package-lock.json": lock, ".npmrc": f"registry={other_registry.url}"}
        )
        assert (await fetch_from_app(preparation)).body == b"hello"
        url_dependency_preparation = await app_factory(
            make_project_files(dependencies={"greeting": f"{other_registry.url}/greeting.tgz"})
        )
        assert url_dependency_preparation.app is None
        assert other_registry.requests == []


@pytest.mark.parametrize("lock", ["<<<<<<< HEAD", {"packages": {"node_modules/greeting": {"version": "1.0.9"}}}])
async def test_invalid_or_outdated_lock_file_is_ignored(app_factory, lock):
    assert (
        await fetch_from_app(await app_factory({**make_project_files(), "package-lock.json": lock}))
    ).body == b"hello"


async def test_operator_auth_token_is_sent_to_registry(app_factory, registry, tmp_path, monkeypatch):
    (tmp_path / "npmrc").write_text(f"{registry.url.removeprefix('http:')}/npm/:_authToken=${{TEST_NPM_TOKEN}}\n")
    monkeypatch.setenv("npm_config_userconfig", str(tmp_path / "npmrc"))
    monkeypatch.setenv("TEST_NPM_TOKEN", "secret-value")
    assert (await app_factory(make_project_files())).app
    assert {request.headers["Authorization"] for request in registry.requests} == {"Bearer secret-value"}


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        (make_project_files(dependencies={"invented": "1"}), "404"),
        (make_project_files(dependencies={"greeting": "9"}), "No matching version"),
        (make_project_files(setup_script="oops("), "SyntaxError"),
        (make_project_files(setup_script="fs.mkdirSync('a/'.repeat(400), {recursive: true})"), "made a path"),
        ({"package.json": "{,}"}, "package.json is not valid"),
        ({"package.json": {"scripts": {"build": "true"}}}, "no index.html"),
        ({"package.json": {"scripts": {"build": "mkdir dist; ln -s /etc/hosts dist/index.html"}}}, "no index.html"),
        (make_project_files(scripts={"postinstall": "echo broken hook; exit 1", "build": "true"}), "broken hook"),
    ],
)
async def test_submission_failure_returns_log_without_host_paths(app_factory, tmp_path, files, expected_message):
    preparation = await app_factory(files)
    assert (preparation.app, preparation.restriction) == (None, None)
    assert expected_message in preparation.log and str(tmp_path) not in preparation.log


async def test_build_exceeding_timeout_is_killed(app_factory, monkeypatch):
    await app_factory(make_project_files())
    monkeypatch.setenv("REFUTO_BUILD_SECONDS", "0.3")
    preparation = await app_factory(make_project_files(setup_script="setInterval(() => {}, 99)"))
    assert "limit on time" in preparation.log and preparation.restriction.error_code == "app_limit_exceeded"


async def test_registry_outage_on_optional_package_raises_and_is_not_cached(app_factory, registry):
    registry.publish_npm("native", {"index.js": "module.exports = 'fast'"})
    files = make_project_files("require('native')", optionalDependencies={"native": "1"})
    registry.failure_statuses["native"] = 503
    with pytest.raises(SandboxError, match="503"):
        await app_factory(files)
    registry.failure_statuses.clear()
    assert (await fetch_from_app(await app_factory(files))).body == b"fast"


async def test_install_supports_workspaces_and_conflicting_peers(app_factory, registry):
    registry.publish_npm("greeting", {}, "2.0.0")
    registry.publish_npm("@kit/button", {"index.js": "module.exports = '!'"}, peerDependencies={"greeting": "2"})
    files = {
        **make_project_files(
            "require('words') + require('@kit/button')", workspaces=["packages/*"], devDependencies={"@kit/button": "1"}
        ),
        "packages/words/package.json": {"name": "words", "version": "1.0.0"},
        "packages/words/index.js": "module.exports = require('greeting').toUpperCase()",
    }
    assert (await fetch_from_app(await app_factory(files))).body == b"HELLO!"


async def test_project_in_subdirectory_is_built(app_factory):
    client_files = {f"client/{name}": content for name, content in make_project_files().items()}
    root_files = {"package.json": {"scripts": {"build": "cd client && npm install && npm run build"}}}
    for sibling_files in ({"README.md": ""}, root_files):
        assert (await fetch_from_app(await app_factory(client_files | sibling_files))).body == b"hello"


async def test_node_modules_are_served_to_page_without_bundler(app_factory):
    page = '<script src="node_modules/greeting/index.js"></script>'
    preparation = await app_factory({"index.html": page, "package.json": {"dependencies": {"greeting": "1"}}})
    assert b"hello" in (await fetch_from_app(preparation, "/node_modules/greeting/index.js")).body


async def test_missing_sandbox_serves_static_app_and_rejects_build(app_factory, registry, tmp_path, monkeypatch):
    monkeypatch.setattr("refuto.evidence.sandbox.bubblewrap.which", lambda _: None)
    assert (await fetch_from_app(await app_factory({"index.html": "plain", "package.json": {}}))).body == b"plain"
    with pytest.raises(MissingToolError, match="install bubblewrap"):
        await app_factory(make_project_files())
