"""Runs every CPU benchmark, or those named: `python -m benchmarks speed widths`."""

import subprocess
import sys

ALL = [
    "speed",
    "peers.structured",
    "fast_paths",
    "scaling",
    "verbs",
    "memory",
    "widths",
    "structured",
    "missing",
    "coverage",
    "search",
    "costly",
    "ends",
    "after",
    "language",
    "ranks",
    "real_data",
]

for name in sys.argv[1:] or ALL:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
