"""Output formats of the commands: terminal text, JSON and HTML."""
