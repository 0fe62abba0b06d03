"""Edits to the metadata of a GGUF."""
