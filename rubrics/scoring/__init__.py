"""Score arithmetic and confidence intervals."""
