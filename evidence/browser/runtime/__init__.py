"""Chromium processes, reusable tabs, virtual time and network isolation."""
