"""A Jinja sandbox for untrusted chat templates, with taint tracking and time and memory limits."""
