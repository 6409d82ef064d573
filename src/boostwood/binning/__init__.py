"""Converting feature values to bin indices."""
