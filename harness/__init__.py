"""Harnesses that produce submissions: agent rollouts, environment conditions and AskStream rollouts."""
