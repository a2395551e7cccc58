"""A temporary PostgreSQL cluster on loopback, and a PgBouncer in front of it."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import make_url

from tests.support.service_process import wait_until

SERVER_USER = "nobody" if os.geteuid() == 0 else None
"""PostgreSQL and PgBouncer refuse to run as root."""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def start_postgres():
    """Start a cluster, and yield the URL of an empty database."""
    path = os.pathsep.join([os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])
    initdb = shutil.which("initdb", path=path)
    assert initdb, "These tests need PostgreSQL's server programs, such as Debian's `postgresql` package."
    bin_directory = Path(initdb).resolve().parent
    user, port = SERVER_USER, find_free_port()
    with tempfile.TemporaryDirectory(prefix="refuto-postgres-") as directory:
        if user:
            shutil.chown(directory, user)

        def run_tool(tool, *args):
            subprocess.run(
                [bin_directory / tool, "-D", "data", *args], user=user, cwd=directory, check=True, capture_output=True
            )

        run_tool("initdb", "--username=refuto", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        run_tool("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -c fsync=off")
        try:
            yield f"postgresql://refuto@127.0.0.1:{port}/postgres"
        finally:
            run_tool("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def start_pgbouncer(database_url, pool_mode):
    """Start PgBouncer for the cluster at `database_url`, and yield the URL that connects through it."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "This test needs PgBouncer, such as Debian's `pgbouncer` package."
    url, port = make_url(database_url), find_free_port()
    with tempfile.NamedTemporaryFile("w") as config, tempfile.NamedTemporaryFile() as log:
        config.write(
            f"[databases]\n* = host={url.host} port={url.port} user={url.username}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {pool_mode}\ndefault_pool_size = 50\n"
        )
        config.flush()
        Path(config.name).chmod(0o644)
        with subprocess.Popen([program, config.name], user=SERVER_USER, stderr=log) as process:
            try:
                wait_until(lambda: "process up" in Path(log.name).read_text(), 30)
                yield str(url.set(port=port))
            finally:
                process.kill()
