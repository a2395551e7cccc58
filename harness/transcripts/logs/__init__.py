"""Reads each log format as a `Conversation`."""
