"""A real `refuto serve`, and any `refuto worker`s, in processes of their own.

with Service(tmp_path, "--model", "compatible:x", "--base-url", url) as service:
    service.client("admin").register_task(folder)
    service.url, service.token("submitter")
"""

import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack

import httpx2

from refuto.archive import Archive
from refuto.client import Client
from refuto.service.auth_tokens import AuthTokenStore
from refuto.settings import Settings


def wait_until(condition, timeout_seconds=180):
    """The first true value of a condition. The limit only ends a test that is stuck."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.05)
    return value


class ServiceProcess:
    """Positional arguments are flags of `refuto serve`. Keywords are settings, such as `queue_limit=2`."""

    def __init__(self, directory, *flags, **settings):
        self.directory = directory
        self.flags = flags
        self.settings = {"store": directory / "store", "review_sample": 0, **settings}
        self.url = None
        self._tokens = {}
        self._logs = []
        self._stack = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self._stack)
            archive_settings = {name: value for name, value in self.settings.items() if name in Settings.model_fields}
            self.archive = Archive(Settings(**archive_settings))
            self._stack.callback(self.archive.close)
            self.start_api()
            stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start_api(self):
        """Start the API, or start it again at the same address."""
        port = self.url.rpartition(":")[2] if self.url else "0"
        self.api, self.url = self._start_process(r"serving at (\S+)", "serve", "--port", port, *self.flags)

    def start_worker(self):
        """The new process, and its id in the database."""
        return self._start_process(r"Worker (\S+) is ready", "worker")

    def run_command(self, *args):
        """Run another `refuto` command on the same archive."""
        return subprocess.run(**self._build_subprocess_arguments(args), capture_output=True, text=True, check=False)

    def get_token(self, role, name=None):
        key = (name or role, role)
        if key not in self._tokens:
            self._tokens[key] = AuthTokenStore(self.archive.engine).create_token(*key)
        return self._tokens[key]

    def create_client(self, role, name=None, **options):
        return self._stack.enter_context(Client(self.url, self.get_token(role, name), **options))

    def create_http_client(self, role=None, name=None):
        """A plain HTTP client. With no role, it has no token."""
        headers = {"Authorization": f"Bearer {self.get_token(role, name)}"} if role else {}
        return self._stack.enter_context(httpx2.Client(base_url=self.url, headers=headers, timeout=180))

    @property
    def output(self):
        """All that its processes have printed."""
        return "".join(log.read_text() for log in self._logs)

    def _build_subprocess_arguments(self, args):
        env = {f"REFUTO_{name.upper()}": str(value) for name, value in self.settings.items()}
        program = [sys.executable, "-c", "from refuto.service.cli import main; main()"]
        return {"args": [*program, *map(str, args)], "env": {**os.environ, **env}}

    def _start_process(self, ready_pattern, *args):
        log = self.directory / f"service-{len(self._logs)}.log"
        self._logs.append(log)
        with log.open("w") as output:
            process = subprocess.Popen(**self._build_subprocess_arguments(args), stdout=output, stderr=output)
        self._stack.callback(_stop_process, process)

        def match_ready_line():
            assert process.poll() is None, log.read_text()
            return re.search(ready_pattern, log.read_text())

        return process, wait_until(match_ready_line)[1]


def _stop_process(process):
    process.terminate()
    try:
        process.wait(60)
    finally:
        process.kill()
