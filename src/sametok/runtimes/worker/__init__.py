"""Runs a library in a subprocess of its own environment, and installs such environments."""
