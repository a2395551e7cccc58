"""Pixel-based checks of what is visible on a page."""
