"""The subject for asks and answers in video streams (AskStream)."""
