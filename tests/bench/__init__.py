"""Benchmarks. docs/performance.md has their methods and results."""
