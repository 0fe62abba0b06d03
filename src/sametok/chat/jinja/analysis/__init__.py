"""Static analysis of chat templates."""
