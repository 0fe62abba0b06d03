"""Benchmarks of sametok and comparable libraries. docs/benchmarks.md has the method and the results."""
