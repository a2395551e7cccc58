"""Times `prepare_app` on edits of a Vite, a Next.js and a Python project, against the project's own commands.

The project's own commands install and build each edit from a warm package cache. Refuto's time also includes starting
the servers. Requires access to the configured npm registry and Python index. Arguments select projects by name.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import aclosing
from pathlib import Path

from refuto.evidence.apps import prepare_app
from refuto.evidence.sandbox import Sandbox, run_in_sandbox
from refuto.settings import Settings
from refuto.utilities.resource_registry import ResourceRegistry

EDIT_COUNT = 3
NPM_COMMAND = "npm install --prefer-offline --no-audit && NEXT_TELEMETRY_DISABLED=1 npm run build"
REACT = {"react": "18.3.1", "react-dom": "18.3.1"}
VITE_FILES = {
    "package.json": {
        "type": "module",
        "scripts": {"build": "vite build"},
        "dependencies": REACT,
        "devDependencies": {"vite": "5.4.11", "@vitejs/plugin-react": "4.3.4"},
    },
    "index.html": '<div id=root></div><script type=module src="/main.jsx"></script>',
    "main.jsx": "import React from 'react'; import {createRoot} from 'react-dom/client';"
    "createRoot(root).render(<h1>EDIT</h1>);",
}
NEXT_FILES = {
    "package.json": {
        "scripts": {"build": "next build", "start": "next start"},
        "dependencies": {"next": "^16", "react": "^19", "react-dom": "^19"},
    },
    "app/layout.js": "export default function Layout({children}) { return <html><body>{children}</body></html> }",
    "app/page.js": "export default function Page() { return <h1>EDIT</h1> }",
}
PYTHON_FILES = {
    "requirements.txt": "fastapi\nuvicorn\njinja2\nsqlalchemy\n",
    "main.py": "from fastapi import FastAPI\napp = FastAPI()\napp.get('/')(lambda: 'EDIT')\n",
}
PROJECTS = {
    "Vite": (VITE_FILES, NPM_COMMAND),
    "Next.js": (NEXT_FILES, NPM_COMMAND),
    "Python": (PYTHON_FILES, f"{sys.executable} -m venv .venv && .venv/bin/pip install -r requirements.txt"),
}


def write_app(directory, files, edit_number):
    for name, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content)
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text.replace("EDIT", f"Edit {edit_number}"))
    return directory


async def measure_seconds(awaitable):
    start_time = time.perf_counter()
    await awaitable
    return time.perf_counter() - start_time


async def measure_refuto_seconds(directory, settings):
    async with aclosing(ResourceRegistry()) as resources:
        task = asyncio.create_task(prepare_app(directory, None, settings, resources))
        seconds = await measure_seconds(task)
        assert task.result().app, task.result().log
        return seconds


async def measure_project(name, temp_directory):
    (files, command), settings = PROJECTS[name], Settings(cache_dir=temp_directory / "cache")
    times = []
    for number in range(EDIT_COUNT + 1):
        plain_directory = write_app(temp_directory / f"{name}-plain{number}", files, number)
        own_seconds = await measure_seconds(
            asyncio.to_thread(subprocess.run, command, shell=True, cwd=plain_directory, check=True, capture_output=True)
        )
        directory = write_app(temp_directory / f"{name}-refuto{number}", files, number)
        times.append([own_seconds, *[await measure_refuto_seconds(directory, settings) for _ in range(2)]])
    own_seconds, new_seconds, cached_seconds = map(statistics.median, zip(*times[1:], strict=True))
    print(
        f"{name:8} own commands {own_seconds:5.2f} s   Refuto, a new edit {new_seconds:5.2f} s "
        f"({own_seconds / new_seconds:.1f}x)   an edit seen before {cached_seconds:.2f} s   "
        f"the first app {times[0][1]:.1f} s"
    )


async def main(temp_directory):
    for name in sys.argv[1:] or PROJECTS:
        await measure_project(name, temp_directory)
    sandbox_seconds = statistics.median([await measure_seconds(run_in_sandbox(Sandbox(), ["true"])) for _ in range(20)])
    print(f"an empty sandboxed command {sandbox_seconds * 1000:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory_name:
        asyncio.run(main(Path(directory_name)))
