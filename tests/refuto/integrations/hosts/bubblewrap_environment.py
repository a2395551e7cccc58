"""A Harbor environment that uses a directory as the root of a bubblewrap sandbox, and does not need Docker."""

import asyncio
import shutil
import subprocess
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult


class Bubblewrap(BaseEnvironment):
    @staticmethod
    def type():
        return "bubblewrap"

    def _validate_definition(self):
        pass

    async def start(self, force_build):
        self.root = Path(tempfile.mkdtemp())
        for name in ("tmp", "logs/agent", "logs/verifier", "logs/artifacts"):
            (self.root / name).mkdir(parents=True)

    async def stop(self, delete):
        shutil.rmtree(self.root)

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self._get_host_path(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self._get_host_path(target_dir), symlinks=True, dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self._get_host_path(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self._get_host_path(source_dir), target_dir, symlinks=True, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        mounts = [part for name in ("/usr", "/bin", "/lib", "/lib64") for part in ("--ro-bind-try", name, name)]
        sandbox_args = ["bwrap", "--unshare-all", "--clearenv", "--bind", self.root, "/", *mounts, "--dev", "/dev"]
        argv = [*sandbox_args, "--chdir", cwd or "/", "/bin/bash", "-c", command]
        process = await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True, timeout=timeout_sec)
        return ExecResult(stdout=process.stdout, stderr=process.stderr, return_code=process.returncode)

    def _get_host_path(self, path):
        return self.root / str(path).lstrip("/")
