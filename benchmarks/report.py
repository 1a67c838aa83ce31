"""Tables and timers."""

import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import time

ROOT = pathlib.Path(__file__).parents[1]


def table(title, header, rows):
    """Prints Markdown, a row at a time, so that a long run shows its progress."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    kept = []
    for row in rows:
        print(f"| {' | '.join(map(cell, row))} |", flush=True)
        kept.append(row)
    return kept


def cell(value):
    if isinstance(value, str | int):
        return f"{value:,}" if isinstance(value, int) else value
    if hasattr(value, "__len__"):
        return ", ".join(map(cell, value))
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def seconds(fn):
    began = time.perf_counter()
    result = fn()
    if "jax" in sys.modules:  # a peer's process should not pay for importing it
        sys.modules["jax"].block_until_ready(result)
    return time.perf_counter() - began


def first_and_warm(fn, budget=1.0):
    """The first call's seconds, and the least of the later calls that fit in `budget` seconds."""
    first, warm = seconds(fn), [seconds(fn)]
    while sum(warm) < budget and len(warm) < 200:
        warm.append(seconds(fn))
    return first, min(warm)


def hand_back(result):
    """Ends a child process. Its peak memory is read here, as `ru_maxrss` includes the parent's."""
    kilobytes = re.search(
        r"VmHWM:\s+(\d+)", pathlib.Path("/proc/self/status").read_text(encoding="utf-8")
    )[1]
    print(json.dumps(result | {"memory": round(int(kilobytes) / 1024)}))


def in_fresh_process(module, *args):
    """What the module hands back."""
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, args)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with tempfile.TemporaryDirectory() as folder:  # sbi leaves logs where it runs
        child = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if child.returncode:
        raise RuntimeError(f"{command} failed:\n{child.stderr[-2000:]}")
    return json.loads(child.stdout.splitlines()[-1])
