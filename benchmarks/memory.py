"""`infer` in a loop, with a new `lambda` each time: `python -m benchmarks.memory [CALLS]`."""

import pathlib
import re
import sys
import time

import jax
import numpy as np

import rankjax as rj

from .report import table

BOUNDS = {"loc": (-100, 100), "scale": (0.01, 100)}


def footprint():
    status = pathlib.Path("/proc/self/status").read_text(encoding="utf-8")
    maps = pathlib.Path("/proc/self/maps").read_text(encoding="utf-8")
    return round(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024), maps.count("\n")


def rows(calls, new_n):
    rng, began, last = np.random.default_rng(0), time.perf_counter(), 0
    for call in range(1, calls + 1):
        data = rng.normal(1, 2, 30 + call * new_n)
        rj.infer(
            lambda key, theta, n: theta["loc"] + theta["scale"] * jax.random.normal(key, (n,)),
            data,
            BOUNDS,
            key=call,
        )
        if call in (1, calls // 10, calls // 4, calls // 2, 3 * calls // 4, calls):
            seconds = (time.perf_counter() - began) / (call - last)
            yield "new" if new_n else "the same", call, *footprint(), seconds
            began, last = time.perf_counter(), call


if __name__ == "__main__":
    calls = int(sys.argv[1]) if sys.argv[1:] else 1000
    header = ["n", "Calls", "MB", "Memory maps", "Seconds a call"]
    table("`infer` in a loop", header, (row for new_n in (0, 1) for row in rows(calls, new_n)))
