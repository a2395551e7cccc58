"""Readers and writers of outside benchmark formats, one subpackage per format."""
