import pytest

from refuto.evidence.app_protocol import AppRequest
from tests.evidence.apps.app_requests import fetch_from_app

SITE_FILES = {
    "index.html": "home",
    "about.html": "about",
    "docs/index.html": "docs",
    "js/app.mjs": "code",
    "a b/ü.css": "style",
    "gbk.html": "你好".encode("gbk"),
    "clip.mp4": b"0123456789",
}


@pytest.mark.parametrize(
    ("target", "status", "body"),
    [
        ("/", 200, b"home"),
        ("/?q=1", 200, b"home"),
        ("/orders/7", 200, b"home"),
        ("/users/ann.lee", 200, b"home"),
        ("/about", 200, b"about"),
        ("/docs/", 200, b"docs"),
        ("/docs", 302, b""),
        ("/a%20b/%C3%BC.css?v=2", 200, b"style"),
        ("/missing.js", 404, b"Not found"),
        ("/../outside.txt", 404, b"Not found"),
        ("/%2e%2e/outside.txt", 404, b"Not found"),
    ],
)
async def test_path_resolves_to_file_entry_page_redirect_or_404(app_factory, tmp_path, target, status, body):
    (tmp_path / "outside.txt").write_text("secret-value")
    response = await fetch_from_app(await app_factory(SITE_FILES), target)
    assert (response.status, response.body) == (status, body)


async def test_request_to_missing_backend_returns_error_status(app_factory):
    preparation = await app_factory(SITE_FILES)
    assert (await fetch_from_app(preparation, "/api/save", Sec_Fetch_Dest="empty")).status == 404
    assert (await fetch_from_app(preparation, "/api/Save.PHP", Sec_Fetch_Dest="document")).status == 404
    async with preparation.app.open() as instance:
        assert (await instance.fetch(AppRequest("POST", "/api/save"))).status == 405


@pytest.mark.parametrize(
    ("target", "content_type"),
    [("/", "text/html; charset=utf-8"), ("/js/app.mjs", "text/javascript; charset=utf-8"), ("/gbk.html", "text/html")],
)
async def test_content_type_has_charset_only_for_utf8_text(app_factory, target, content_type):
    assert dict((await fetch_from_app(await app_factory(SITE_FILES), target)).headers)["Content-Type"] == content_type


async def test_range_request_returns_206_or_416(app_factory):
    preparation = await app_factory(SITE_FILES)
    partial_response = await fetch_from_app(preparation, "/clip.mp4", Range="bytes=2-4")
    assert (partial_response.status, partial_response.body, dict(partial_response.headers)["Content-Range"]) == (
        206,
        b"234",
        "bytes 2-4/10",
    )
    assert (await fetch_from_app(preparation, "/clip.mp4", Range="bytes=10-")).status == 416


async def test_symlink_is_not_served(app_factory, tmp_path):
    (tmp_path / "app0").mkdir()
    (tmp_path / "outside.txt").write_text("secret-value")
    (tmp_path / "app0/link.txt").symlink_to(tmp_path / "outside.txt")
    assert (await fetch_from_app(await app_factory(SITE_FILES), "/link.txt")).status == 404


async def test_app_built_for_base_path_is_served_under_it(app_factory):
    preparation = await app_factory({"index.html": '<script src="/shop/assets/a.js"></script>', "assets/a.js": "code"})
    assert dict((await fetch_from_app(preparation)).headers)["Location"] == "/shop/"
    assert (await fetch_from_app(preparation, "/shop/")).body.startswith(b"<script")
    assert (await fetch_from_app(preparation, "/shop/assets/a.js")).body == b"code"
    entered_response = await fetch_from_app(preparation, "/menu?day=1", Sec_Fetch_Site="none")
    assert dict(entered_response.headers)["Location"] == "/shop/menu?day=1"
    assert (await fetch_from_app(preparation, "/shop/menu", Sec_Fetch_Site="none")).status == 200
    assert (await fetch_from_app(preparation, "/menu", Sec_Fetch_Site="same-origin")).status == 200


@pytest.mark.parametrize("page", ["Index.HTML", "game.html", "public/index.html"])
async def test_entry_page_is_found_without_top_level_index_html(app_factory, page):
    assert (await fetch_from_app(await app_factory({page: "entry", "README.md": ""}))).body == b"entry"


async def test_missing_entry_page_returns_failure_log(app_factory):
    preparation = await app_factory({"notes.txt": ""})
    assert preparation.app is None and "index.html" in preparation.log


async def test_app_key_depends_only_on_content(app_factory):
    keys = [(await app_factory({"index.html": text})).app.key for text in ("a", "a", "b")]
    assert keys[0] == keys[1] != keys[2]
