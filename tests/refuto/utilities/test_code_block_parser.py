from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refuto.utilities.code_block_parser import extract_files


@pytest.mark.parametrize(
    ("reply", "expected_files"),
    [
        ("<p>Hi", {"index.html": "<p>Hi"}),
        ("", {"index.html": ""}),
        ("Draft:\n```html\nold\n```\nFinal:\n```HTML\nnew\n```\nRun:\n```sh\nls\n```", {"index.html": "new\n"}),
        ("<think>\nPlan.\n</think>\n```\n<p>Hi\n```", {"index.html": "<p>Hi\n"}),
        ("```html\r\n<p>Cut o", {"index.html": "<p>Cut o"}),
        ('```js title="src/app.js"\na\n```\n```css:./style.css\nb\n```', {"src/app.js": "a\n", "style.css": "b\n"}),
        ("```html\na\n```\n### 2. `app.js`\n```js\nb\n```", {"index.html": "a\n", "app.js": "b\n"}),
        ("1. **File: a.css**\n\n   ```css\n   b\n   ```", {"a.css": "b\n"}),
        ("It needs no Node.js\n```html\na\n```", {"index.html": "a\n"}),
        ("```html ../../out.html\na\n```", {"index.html": "a\n"}),
        ("`pkg/__init__.py`\n```python\na\n```", {"pkg/__init__.py": "a\n"}),
        ("__404.html__\n```html\na\n```\n.env:\n```\nb\n```", {"404.html": "a\n", ".env": "b\n"}),
        ("```svelte app/[id]/+page.svelte\na\n```", {"app/[id]/+page.svelte": "a\n"}),
        ("```jsx\n// src/App.jsx\na\n```", {"src/App.jsx": "// src/App.jsx\na\n"}),
        ("Create `app.py` with:\n```python\na\n```\nThen run `app.py`:\n```sh\nb\n```", {"app.py": "a\n"}),
        ("`a.js`\n```js\nwhole\n```\nNote this line of `a.js`:\n```js\npart\n```", {"a.js": "whole\n"}),
        (
            "```html\n<link href=s.css><script src='m.js'></script>\n```\n```css\na\n```\n```javascript\nb\n```",
            {"index.html": "<link href=s.css><script src='m.js'></script>\n", "s.css": "a\n", "m.js": "b\n"},
        ),
        ("```a.js\n1\n```\n```a.js/b.js\n2\n```", {"a.js/b.js": "2\n"}),
    ],
)
def test_extract_files_maps_code_blocks_to_paths(reply, expected_files):
    assert extract_files(reply) == {name: text.encode() for name, text in expected_files.items()}


def test_extract_files_keeps_code_blocks_inside_markdown_file():
    report = "# Report\n\n```\n1 + 1\n```\n"
    assert extract_files(report, "report.md") == {"report.md": report.encode()}
    assert extract_files(f"Here:\n````markdown\n{report}````", "report.md") == {"report.md": report.encode()}


@given(st.lists(st.sampled_from(["```", "\n", "html", " ", "/", "..", ".", "a", "b.js", "\\", "\0", "\ud800"])))
def test_extract_files_returns_safe_paths_for_any_reply(fragments):
    paths = [PurePosixPath(name) for name in extract_files("".join(fragments))]
    assert paths
    assert not any(path.is_absolute() or ".." in path.parts or set(path.parents) & set(paths) for path in paths)
