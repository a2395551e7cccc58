"""HTML, CSV and terminal reports of runs and comparisons."""
