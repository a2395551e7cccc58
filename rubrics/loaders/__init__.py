"""Loaders of the YAML, JSON and CSV files that users write."""
