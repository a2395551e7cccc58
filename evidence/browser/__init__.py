"""Plays witnesses in Chromium, and measures what a person would see. `player.play` is the way in."""

from refuto.evidence.browser.runtime.chromium_launcher import find_chromium

__all__ = ["find_chromium"]
