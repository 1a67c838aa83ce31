"""Run `python -m benchmarks`. The docs quote these tables."""
