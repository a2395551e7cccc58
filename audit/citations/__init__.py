"""Validation of the evidence that rulings and findings cite."""
