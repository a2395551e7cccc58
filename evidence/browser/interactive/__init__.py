"""Lets a remote user operate an app in the sandboxed Chromium. The user receives only pixels and plain text."""
