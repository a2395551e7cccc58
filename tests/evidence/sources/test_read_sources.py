import pytest

from refuto.evidence.sources import read_sources
from tests.support.file_trees import write_tree

VITE_FILES = {
    "package.json": {"scripts": {"build": "vite build"}},
    "index.html": '<script type="module" src="/src/main.tsx"></script>',
}


@pytest.fixture
def get_reachability(tmp_path):
    def get_reachability(files, start_command=None):
        sources = read_sources(write_tree(tmp_path, files), start_command)
        return {source.path: source.reachable for source in sources if source.path not in VITE_FILES}

    return get_reachability


def test_html_script_and_css_references_are_followed(get_reachability):
    page = (
        '<link href="css/a.css?v=1"><script src=app.js></script><a href="my page.html">\n<!-- <script src="old.js"> -->'
    )
    files = {"index.html": page, "css/a.css": "@import url(b.css);", "app.js": "fetch('data.json')"}
    reachability = get_reachability(
        files | dict.fromkeys(["css/b.css", "data.json", "my page.html", "old.js", "new.html", "README.md"], "")
    )
    assert [name for name in reachability if reachability[name] is False] == ["new.html", "old.js"]
    assert [name for name in reachability if reachability[name] is None] == ["README.md"]


def test_imports_resolve_aliases_index_files_and_compiled_suffixes(get_reachability):
    main = """import A from "@/parts/A"; import {\n b\n} from './b.js'; export * from './c';
        const D = lazy(() => import("./D")); new Worker(new URL('./w.ts', import.meta.url));
        // import Feature from './Feature';
    """
    reachable_paths = ["src/parts/A.tsx", "src/b.ts", "src/c/index.ts", "src/D.vue", "src/w.ts"]
    unreachable_files = {"src/Feature.tsx": "import './Helper'", "src/Helper.tsx": ""}
    reachability = get_reachability(
        {**VITE_FILES, "src/main.tsx": main, **dict.fromkeys(reachable_paths, ""), **unreachable_files}
    )
    assert reachability == dict.fromkeys(["src/main.tsx", *reachable_paths], True) | dict.fromkeys(
        unreachable_files, False
    )


@pytest.mark.parametrize(
    "files",
    [
        {"src/main.tsx": "import(`./pages/${name}`)"},
        {"src/main.tsx": "import.meta.glob('./pages/*')"},
        {"src/main.tsx": "import Cart from 'screens/Cart'"},
        {"src/main.tsx": "", "vite.config.js": "export default {input: 'src/pages/Cart.tsx'}"},
        {"src/main.tsx": "", "package.json": {"scripts": {"build": "vite build"}, "dependencies": {"unplugin-x": "1"}}},
        {"src/main.tsx": "", "package.json": {"scripts": {"build": "some-bundler"}}},
    ],
)
def test_possibly_loaded_file_has_unknown_reachability(get_reachability, files):
    assert get_reachability({**VITE_FILES, "src/pages/Cart.tsx": "", **files})["src/pages/Cart.tsx"] is None


def test_next_routes_are_entry_points(get_reachability):
    files = {"package.json": {"dependencies": {"next": "1"}}, "app/[id]/page.tsx": "import '@/lib/used'"}
    reachability = get_reachability(
        files | dict.fromkeys(["app/api/route.ts", "lib/used.ts", "app/Unused.tsx"], ""), "npm start"
    )
    assert reachability == {
        "app/[id]/page.tsx": True,
        "app/api/route.ts": True,
        "lib/used.ts": True,
        "app/Unused.tsx": False,
    }


@pytest.mark.parametrize(
    ("start_command", "files"),
    [
        ("npm start", {"package.json": {"scripts": {"start": "node s.js"}}, "s.js": "require('./db')", "db.js": ""}),
        ("flask run", {"app.py": "from shop import db\nrender('a.html')", "shop/db.py": "", "templates/a.html": ""}),
    ],
)
def test_server_imports_are_reachable_and_other_files_are_unknown(get_reachability, start_command, files):
    reachability = get_reachability({**files, "static/a.js": ""}, start_command)
    assert reachability.pop("static/a.js") is None
    assert set(reachability.values()) == {True}


def test_vendored_generated_and_minified_files_are_third_party(tmp_path):
    third_party_files = {
        **{f"src/components/ui/{name}.tsx": 'import * as P from "@radix-ui/x"' for name in ("tabs", "menu", "sheet")},
        "src/components/ui/card.tsx": "",
        "package-lock.json": "{}",
        "js/chart.min.js": "",
        "js/vendor/lib.js": "",
        "js/bundle.js": "var a=1;" * 500,
        "js/lib.js": "/*! Lib v1.2.3 | MIT License */",
        "src/routes.ts": "// This file was automatically generated.",
        "dist/index.html": "",
    }
    first_party_files = {
        **VITE_FILES,
        "src/components/ui/PriceTag.tsx": "",
        "src/components/vendor/Card.tsx": "",
        "src/logo.js": "x\n" * 50 + "A" * 9000,
        "src/clock.js": "",
    }
    sources = read_sources(write_tree(tmp_path, {**third_party_files, **first_party_files, "logo.png": b"\x89PNG\0"}))
    expected = dict.fromkeys(third_party_files, False) | dict.fromkeys(first_party_files, True)
    assert {source.path: source.is_first_party for source in sources} == expected
