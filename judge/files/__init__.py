"""The subject for delivered files."""
