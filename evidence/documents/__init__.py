"""Readers that turn documents, workbooks, slide decks, PDFs, images, code, audio and video into evidence.

This module imports nothing, because each parser worker imports it on startup.
"""
