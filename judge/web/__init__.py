"""The subject for web apps, built from scratch or edited from a baseline."""
