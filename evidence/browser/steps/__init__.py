"""Execution of a witness's steps in a tab."""
