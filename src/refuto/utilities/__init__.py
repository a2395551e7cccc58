"""General-purpose helpers that import nothing else from Refuto."""
