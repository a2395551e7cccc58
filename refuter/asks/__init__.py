"""Probes for asks that the judge accepted."""
