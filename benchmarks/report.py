"""Tables and timers."""

import time

import jax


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
    jax.block_until_ready(fn())
    return time.perf_counter() - began


def first_and_warm(fn, budget=1.0):
    """The first call's seconds, and the least of the later calls that fit in `budget` seconds."""
    first, warm = seconds(fn), [seconds(fn)]
    while sum(warm) < budget and len(warm) < 200:
        warm.append(seconds(fn))
    return first, min(warm)
