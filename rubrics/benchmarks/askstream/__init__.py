"""AskStream: its annotations, its protocol and its metric. Nothing here needs a model, a video or a database."""
