"""Rebuilds the files of a conversation as they were before each user turn."""
