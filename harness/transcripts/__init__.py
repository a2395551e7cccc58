"""Builds benchmark tasks from the logs of conversations between users and agents."""
