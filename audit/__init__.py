"""Citation validation, agreement of judges with reference labels, and comparison of runs."""
