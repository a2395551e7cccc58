"""Agreement of the judge's verdicts with reference labels."""
