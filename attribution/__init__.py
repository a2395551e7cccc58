"""The attribution stage: determines whether the model, the environment or the baseline caused a low score."""
