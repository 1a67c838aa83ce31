"""On one card: `python -m benchmarks.gpu [agreement analyses many_tests mmd]`.

`analyses` also runs on a CPU, for comparison. `--small` shrinks the others, to try them on one.
"""

import dataclasses
import os
import sys

# PyTorch shares the card, so JAX must not reserve most of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

import rankjax as rj

from . import mmd_job
from .catalogue import named
from .peers.mmd import TOOLS
from .report import first_and_warm, seconds, table
from .speed import SHAPES

SMALL = "--small" in sys.argv
THETAS = 100


def agreement_row(name):
    """At thetas around the truth, where ranks are spread out."""
    problem = named(name)
    test = problem.test(0)
    shifts = 1 + 0.03 * np.random.default_rng(0).normal(size=(THETAS, len(problem.truth)))
    thetas = [
        {key: value * shift for (key, value), shift in zip(problem.truth.items(), row, strict=True)}
        for row in shifts
    ]
    ranks = np.array([test.rank(theta) for theta in thetas])
    with jax.default_device("cpu"):
        gaps = np.abs(ranks - np.array([test.rank(theta) for theta in thetas]))
    return name, int(np.sum(gaps == 0)), int(np.sum(gaps <= 2)), int(gaps.max())


def agreement():
    header = ["Model", "Equal", "Within 2", "Greatest gap"]
    rows = map(agreement_row, ["g-and-k", "negative-binomial", "groups"])
    table(f"Ranks of 1,000 on the card and the CPU, at {THETAS} thetas", header, rows)


def analysis_row(name, n=None):
    problem = dataclasses.replace(named(name), n=n or named(name).n)
    times = (seconds(lambda seed=seed: problem.infer(seed).simulations) for seed in (0, 1))
    return name, problem.n, *times


def analyses():
    cases = [("g-and-k",), ("g-and-k", 100_000), ("linear-20",), ("garch",), ("SIR",)]
    header = ["Model", "n", "First call, s", "New data, s"]
    table("`infer`", header, (analysis_row(*case) for case in cases))


def many_tests():
    side = 10 if SMALL else 1000
    gamma = named("gamma-50")
    data = gamma.simulate(jax.random.key(1), gamma.truth, 250)
    test = rj.RankTest(gamma.simulate, data, key=0, statistic=rj.MMD(), m=100)
    grid = {"shape": np.linspace(1, 3, side), "scale": np.linspace(1, 2, side)}

    def audit(n, repeats, **options):
        return lambda: rj.audit(gamma.simulate, gamma.truth, n, key=0, repeats=repeats, **options)

    jobs = [
        ("`region`, MMD, n = 250, m = 100", side**2, lambda: rj.region(test, grid)),
        ("`audit`, the same", 100 * side, audit(250, 100 * side, statistic=rj.MMD(), m=100)),
        ("`audit`, the defaults, n = 50", 10 * side, audit(50, 10 * side)),
    ]
    rows = ((label, tests, *first_and_warm(job, 0)) for label, tests, job in jobs)
    table("Rank tests of a gamma model", ["", "Tests", "First call, s", "Warm, s"], rows)


def exact_row(shape):
    test, inputs = mmd_job.prepared_test(*shape, "exact"), mmd_job.peers_inputs(*shape)
    runs = [lambda: test.reference_variables(mmd_job.THETA)]
    runs += [TOOLS[tool](*inputs) for tool in ("plain JAX", "PyTorch")]
    ours, *peers = (1e3 * first_and_warm(run)[1] for run in runs)
    for run in runs[1:]:
        np.testing.assert_allclose(run(), runs[0](), atol=2e-5)
    return shape, ours, *peers, min(peers) / ours


def mmd():
    shapes = SHAPES[:1] if SMALL else [*SHAPES, (100, 10_000, 2), (100, 5000, 64)]
    header = ["m, n, d", "rankjax", "plain JAX", "PyTorch", "Faster peer / rankjax"]
    table("Exact MMD, warm ms", header, map(exact_row, shapes))


if __name__ == "__main__":
    parts = {fn.__name__: fn for fn in (agreement, analyses, many_tests, mmd)}
    chosen = [name for name in sys.argv[1:] if name != "--small"] or list(parts)
    if jax.default_backend() == "cpu" and not SMALL and chosen != ["analyses"]:
        sys.exit("JAX sees no GPU. Use --small to try this benchmark on a CPU.")
    print(f"On {jax.devices()[0].device_kind}, with JAX {jax.__version__}")
    for name in chosen:
        parts[name]()
