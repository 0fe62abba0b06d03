"""Attribute a difference in encoding to a field of a file, by experiment."""
