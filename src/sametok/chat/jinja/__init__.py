"""Jinja chat templates. No other package imports Jinja or interprets the source of a template."""
