import pytest

from refuto.evidence.apps import sandbox_restrictions
from refuto.evidence.apps.sandbox_restrictions import describe_unset_variable

pytestmark = pytest.mark.sandbox

ADDON_FILES = {"index.js": "require('./build/Release/addon.node')"}
BUNDLER_FILES = {"index.js": "throw new SyntaxError('Unexpected token in app.js')"}
# The lookup goes to the sandbox's own loopback interface, on which no name server listens.
LOOKUP_SCRIPT = "require('dns').lookup('%s', () => process.exit(1))"


def make_build_files(code, **fields):
    return {"package.json": {"scripts": {"build": "node main.js"}, **fields}, "main.js": code}


@pytest.fixture(autouse=True)
def published_packages(registry):
    registry.publish_npm("addon", ADDON_FILES, scripts={"install": "exit 1"})
    registry.publish_npm("bundler", BUNDLER_FILES, scripts={"postinstall": "true"})
    registry.publish_npm("modern", BUNDLER_FILES, engines={"node": "^998.1 || >=999"})
    registry.publish_python("recent", "")
    registry.publish_python("recent", "", "2.0", requires_python=">=3.99")
    registry.publish_python_source("uncompiled", {"setup.py": "raise SystemExit(1)"})


@pytest.mark.parametrize(
    ("files", "start_command", "expected_restriction"),
    [
        (make_build_files("require('addon')", dependencies={"addon": "1"}), None, sandbox_restrictions.INSTALL_SCRIPT),
        (make_build_files("require('bundler')", dependencies={"bundler": "1", "addon": "1"}), None, None),
        (make_build_files("oops(", engines={"node": "<999 || 1000"}), None, None),
        (make_build_files("", dependencies={"invented": "1"}), None, None),
        ({"requirements.txt": "Uncompiled==1.0"}, "python app.py", sandbox_restrictions.NO_WHEEL),
        ({"requirements.txt": "invented"}, "python app.py", None),
        ({"requirements.txt": "uncompiled==2.0"}, "python app.py", None),
        ({"app.py": "import os; os.environ['MAPS_API_KEY']"}, "python app.py", sandbox_restrictions.SECRET),
        ({"requirements.txt": "recent==1.0\nrecent<1"}, "python app.py", None),
        ({"requirements.txt": "recent==3.0"}, "python app.py", None),
        ({"main.js": LOOKUP_SCRIPT % "telemetry.framework.invalid"}, "node main.js", None),
        ({"main.js": "require('net').connect(4000)"}, "node main.js", None),
        ({"main.js": "throw Error('connect ECONNREFUSED 127.0.0.1:5432, EAI_AGAIN')"}, "node main.js", None),
        ({"main.js": "new URL(process.env.DB_URL)"}, "node main.js", describe_unset_variable("DB_URL")),
        ({"main.js": "oops(process.env.DB_URL)"}, "node main.js", None),
        ({"app.py": "{}['title']"}, "python app.py", None),
        ({"main.js": "require('http').createServer().listen(80)"}, None, sandbox_restrictions.PRIVILEGED_PORT),
        ({"server.js": "module.exports = require('http').createServer()"}, None, sandbox_restrictions.UNKNOWN_PLAN),
        ({"server.js": "require('http').createServer(oops)"}, None, None),
        ({"src/main.rs": "fn main() {}"}, None, sandbox_restrictions.UNKNOWN_PLAN),
        ({"README.md": "I could not finish.", "notes.py": "print(1)"}, None, None),
    ],
)
async def test_restriction_is_reported_only_when_sandbox_or_host_caused_failure(
    app_factory, files, start_command, expected_restriction
):
    preparation = await app_factory(files, start_command)
    assert (preparation.app, preparation.restriction) == (None, expected_restriction), preparation.log


@pytest.mark.parametrize("url_template", ["git+%s/kit.git", "%s/kit.tgz"])
async def test_git_or_url_dependency_reports_not_in_registry(app_factory, registry, url_template):
    preparation = await app_factory(make_build_files("", dependencies={"kit": url_template % registry.url}))
    assert preparation.restriction == sandbox_restrictions.NOT_IN_REGISTRY, preparation.log


@pytest.mark.parametrize(
    ("files", "start_command", "expected_message"),
    [
        (make_build_files("oops(", engines={"node": ">= 999"}), None, "package.json needs Node.js >= 999, and"),
        (make_build_files("require('modern')", dependencies={"modern": "1"}), None, "modern needs Node.js ^998.1"),
        ({**make_build_files("oops("), ".nvmrc": "v999.1.0\r\n"}, None, "The app needs Node.js 999, and"),
        ({".python-version": "3.99.1", "app.py": "oops("}, "python app.py", "The app needs Python >=3.99, and"),
        ({"requirements.txt": "recent>=2"}, "python app.py", "The package recent 2.0 needs Python >=3.99, and"),
        ({"pyproject.toml": "[project]\nrequires-python = '>=3.99'"}, "python app.py", "needs Python >=3.99"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '^3.99'"}, "python app.py", "needs Python >=3.99"),
    ],
)
async def test_newer_runtime_is_missing_tool_with_its_version(app_factory, files, start_command, expected_message):
    restriction = (await app_factory(files, start_command)).restriction
    assert restriction.error_code == "missing_tool" and expected_message in restriction.message


@pytest.mark.parametrize(
    ("files", "start_command", "expected_message"),
    [
        (make_build_files(LOOKUP_SCRIPT % "rates.invalid"), None, "reach rates.invalid"),
        ({"main.js": LOOKUP_SCRIPT % "rates.invalid"}, "node main.js", "reach rates.invalid"),
        ({"main.js": "require('net').connect(5432).on('error', () => {})"}, "node main.js", "PostgreSQL on port 5432"),
    ],
)
async def test_refusal_is_observed_without_log(app_factory, files, start_command, expected_message):
    restriction = (await app_factory(files, start_command)).restriction
    assert restriction.error_code == "dependency_unavailable" and expected_message in restriction.message
