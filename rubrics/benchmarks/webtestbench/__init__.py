"""WebTestBench's apps and labels."""
