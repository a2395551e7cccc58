"""Co-Design Bench: its dataset, its results and its scorer, in the formats of `codesignbench` 0.1.0."""
