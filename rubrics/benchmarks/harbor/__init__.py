"""Harbor's job directories."""
