"""The subject interface and the model conversation that grades criteria."""
