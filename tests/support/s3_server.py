"""An S3 server on loopback that can be stopped and started again without losing its objects."""

import secrets
from contextlib import contextmanager

from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from tests.support.postgres_cluster import find_free_port


class S3Server:
    """A context manager that serves one empty bucket, and points the `AWS_*` variables at it."""

    def __init__(self, monkeypatch):
        self._port = find_free_port()
        self.bucket = f"evidence-{secrets.token_hex(4)}"
        self.blob_url = f"s3://{self.bucket}/refuto"
        endpoint = f"http://127.0.0.1:{self._port}"
        for name, value in {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "x", "SECRET_ACCESS_KEY": "x"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        self.filesystem = S3FileSystem(endpoint_url=endpoint, skip_instance_cache=True)

    def __enter__(self):
        self._start_server()
        self.filesystem.mkdir(self.bucket)
        return self

    def __exit__(self, *_):
        self._server.stop()

    @contextmanager
    def simulate_outage(self):
        """Refuse connections until the block exits."""
        self._server.stop()
        try:
            yield
        finally:
            self._start_server()

    def _start_server(self):
        self._server = ThreadedMotoServer("127.0.0.1", self._port, verbose=False)
        self._server.start()
