"""Beside PyTorch and plain JAX on one card: `python -m benchmarks.gpu`. It is sized for 8 minutes.

`--small` shrinks it, to check on a CPU that it runs.
"""

import os
import sys

# PyTorch shares the card, so JAX must not reserve most of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

import rankjax as rj

from . import mmd_job
from .peers.mmd import TOOLS
from .problems import PROBLEMS
from .report import first_and_warm, table
from .speed import SHAPES


def exact_row(shape):
    test, inputs = mmd_job.prepared_test(*shape, "exact"), mmd_job.peers_inputs(*shape)
    runs = [lambda: test.reference_variables(mmd_job.THETA)]
    runs += [TOOLS[tool](*inputs) for tool in ("plain JAX", "PyTorch")]
    ours, *peers = (1e3 * first_and_warm(run)[1] for run in runs)
    for run in runs[1:]:
        np.testing.assert_allclose(run(), runs[0](), atol=2e-5)
    return shape, ours, *peers, min(peers) / ours


def whole_jobs(side):
    gamma = PROBLEMS["gamma-50"]
    data = gamma.simulate(jax.random.key(1), gamma.truth, 250)
    test = rj.RankTest(gamma.simulate, data, key=0, statistic=rj.MMD(), m=100)
    grid = {"shape": np.linspace(1, 3, side), "scale": np.linspace(1, 2, side)}
    yield f"{side**2:,} Gamma rank tests", *first_and_warm(lambda: rj.region(test, grid), 0)
    yield "`infer` on g-and-k", *first_and_warm(lambda: PROBLEMS["g-and-k"].infer(0), 0)


if __name__ == "__main__":
    small = "--small" in sys.argv
    if jax.default_backend() == "cpu" and not small:
        sys.exit("JAX sees no GPU. Use --small to try this benchmark on a CPU.")
    shapes = SHAPES[:1] if small else [*SHAPES, (100, 10_000, 2), (100, 5000, 64)]
    header = ["m, n, d", "rankjax", "plain JAX", "PyTorch", "Faster peer / rankjax"]
    table(f"Exact MMD on {jax.devices()[0].device_kind}, warm ms", header, map(exact_row, shapes))
    table("Whole jobs", ["", "First call, s", "Warm, s"], whole_jobs(10 if small else 1000))
