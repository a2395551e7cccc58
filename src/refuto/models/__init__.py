"""Model access. Nothing here loads a provider's SDK until a call needs it."""
