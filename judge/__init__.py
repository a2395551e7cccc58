"""The engine, the pipeline graph and its nodes, and the three subjects: web apps, files and asks."""
