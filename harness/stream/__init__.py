"""The AskStream harness, which sends a model one video frame per tick and delivers the evidence that it requests."""
