import json
import subprocess
from contextlib import aclosing

import pytest

from refuto.evidence.apps import prepare_app
from refuto.evidence.line_coverage import ScriptCoverage, compute_line_coverage, summarize_coverage
from refuto.evidence.submission_diff import diff_directories
from refuto.settings import Settings
from refuto.utilities.resource_registry import ResourceRegistry
from tests.support.file_trees import write_tree
from tests.support.package_registry import serve_registry

APP_SCRIPT = """// 🧾🧾🧾🧾🧾🧾🧾🧾🧾🧾🧾🧾🧾🧾🧾🧾🧾🧾🧾🧾
function used(n) {
  if (n > 5) {
    globalThis.big = n;
  } else {
    globalThis.small = [n];
  }
}
globalThis.unused = function () {
  globalThis.first = 1;
  globalThis.second = 2;
};
used(Math.random());
"""
COVERAGE_SCRIPT = """
const session = new (require('inspector').Session)();
session.connect();
session.post('Profiler.enable');
session.post('Profiler.startPreciseCoverage', {callCount: true, detailed: true});
require('vm').runInThisContext(require('fs').readFileSync(0, 'utf8'), 'covered');
session.post('Profiler.takePreciseCoverage', (_, {result}) =>
  console.log(JSON.stringify(result.find(script => script.url === 'covered').functions)));
"""


def collect_coverage(path, source):
    result = subprocess.run(["node", "-e", COVERAGE_SCRIPT], input=source.encode(), capture_output=True, check=True)
    return ScriptCoverage(f"http://app.test/{path}", source, json.loads(result.stdout))


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_unbundled_script_reports_missed_lines(tmp_path, line_ending):
    source = APP_SCRIPT.replace("\n", line_ending)
    coverage = compute_line_coverage(
        [collect_coverage("app.js", source)], write_tree(tmp_path, {"app.js": source}), tmp_path, ["app.js"]
    )
    assert (
        summarize_coverage(diff_directories(None, tmp_path), coverage)
        == "app.js: 6 of 9 changed lines of code ran; not run: 4, 10-11"
    )


def test_inline_script_maps_to_html_lines(tmp_path):
    write_tree(tmp_path, {"index.html": f"<h1>Hi</h1>\n<script>\n{APP_SCRIPT}</script>"})
    coverage = compute_line_coverage(
        [collect_coverage("some/route", f"\n{APP_SCRIPT}")], tmp_path, None, ["index.html"]
    )["index.html"]
    assert [line for line in coverage if not coverage[line]] == [6, 12, 13]


def test_invalid_source_map_yields_no_coverage(tmp_path):
    write_tree(tmp_path, {"a.js": APP_SCRIPT, "a.js.map": {"sources": ["a.js"], "mappings": "!"}})
    assert compute_line_coverage([collect_coverage("a.js", APP_SCRIPT)], tmp_path, tmp_path, ["a.js"]) == {}


@pytest.mark.sandbox
async def test_vite_bundle_maps_to_source_lines(tmp_path, monkeypatch):
    files = {
        "package.json": {"scripts": {"build": "vite build"}, "devDependencies": {"vite": "5.4.11"}},
        "vite.config.mjs": "export default {build: {modulePreload: false}}",
        "index.html": '<script type="module" src="/src/main.js"></script>',
        "src/main.js": APP_SCRIPT,
    }
    async with aclosing(ResourceRegistry()) as resources, serve_registry(monkeypatch) as registry:
        registry.publish_real_packages()
        app_directory, settings = write_tree(tmp_path / "app", files), Settings(cache_dir=tmp_path / "cache")
        static_root = (await prepare_app(app_directory, None, settings, resources)).app.static_root
    (bundle,) = static_root.glob("assets/*.js")
    coverage = compute_line_coverage(
        [collect_coverage(f"assets/{bundle.name}", bundle.read_text())], app_directory, static_root, ["src/main.js"]
    )
    assert [line for line, executed in coverage["src/main.js"].items() if not executed] == [4, 10, 11]
    assert coverage["src/main.js"][6] and coverage["src/main.js"][13]
