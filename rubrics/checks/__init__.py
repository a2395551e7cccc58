"""Deterministic checks of delivered files."""
