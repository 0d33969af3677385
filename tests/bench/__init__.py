"""Benchmarks. docs/reference/performance.md has their methods and results."""
