"""Creates git repositories."""

import os
import subprocess

from tests.support.file_trees import write_tree

_ENVIRONMENT = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}


def run_git(directory, *args):
    """Run git in `directory`, and return its standard output as bytes."""
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *map(str, args)]
    return subprocess.run(command, cwd=directory, env=_ENVIRONMENT, capture_output=True, check=True).stdout


def commit_files(directory, files):
    """Write `files` to the repository at `directory`, which is created if necessary, and commit all changes."""
    run_git(write_tree(directory, files), "init", "--initial-branch=main")
    run_git(directory, "add", "--all")
    run_git(directory, "commit", "--message=Change files")
    return directory
