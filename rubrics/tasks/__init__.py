"""Definitions of web and file tasks."""
