"""Drafting of criteria with a model."""
