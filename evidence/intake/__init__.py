"""Converts work that is handed in as a git ref, a patch or a chat reply into a directory of files."""
