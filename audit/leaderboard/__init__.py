"""Comparison of archived runs by agent, model, condition and judge."""
