"""Refuto inside other tools, over the HTTP client. Each host tool is imported only by the module made for it."""
