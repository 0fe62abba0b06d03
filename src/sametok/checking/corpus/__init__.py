"""Compare two subjects on the user's own text."""
