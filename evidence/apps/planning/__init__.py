"""Derives a launch plan from the files of a submission. Nothing in this package executes them."""
