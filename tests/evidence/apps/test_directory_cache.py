import os
import subprocess
import sys

import pytest

from refuto.evidence.apps.directory_cache import DirectoryCache

CREATE_ENTRY_SCRIPT = """
import asyncio, pathlib, sys
from refuto.evidence.apps.directory_cache import DirectoryCache
async def populate(directory):
    print("populated")
    await asyncio.sleep(0.5)
    (directory / "file").write_text("complete")
cache = DirectoryCache(pathlib.Path(sys.argv[1]), 9)
print((asyncio.run(cache.get_or_create("builds", "key", populate)) / "file").read_text())
"""


@pytest.mark.slow
def test_concurrent_processes_populate_entry_once(tmp_path):
    processes = [
        subprocess.Popen([sys.executable, "-c", CREATE_ENTRY_SCRIPT, tmp_path], stdout=subprocess.PIPE)
        for _ in range(2)
    ]
    assert sorted(process.communicate()[0] for process in processes) == [b"complete\n", b"populated\ncomplete\n"]


async def test_prune_deletes_oldest_entries_and_keeps_recently_used(tmp_path):
    async def populate(directory):
        (directory / "file").write_bytes(os.urandom(900_000))

    entries = [
        await DirectoryCache(tmp_path, 2).get_or_create("builds", key, populate) for key in ("oldest", "old", "recent")
    ]
    for last_used, entry in enumerate(entries[:2]):
        os.utime(entry.parent, (last_used, last_used))
    DirectoryCache(tmp_path, 2).prune()
    assert [entry.exists() for entry in entries] == [False, True, True]
    DirectoryCache(tmp_path, 0).prune()
    assert [entry.exists() for entry in entries] == [False, False, True]
    assert list(tmp_path.glob("*/scratch/*")) == []
