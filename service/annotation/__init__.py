"""The local page on which a person annotates videos for AskStream."""
