"""One tool on one shape, in its own process: `python -m benchmarks.mmd_job TOOL M N D FILE`."""

import math
import sys

import numpy as np

from .peers.mmd import APPROXIMATE, TOOLS
from .report import first_and_warm, hand_back

THETA = {"shift": 0.0}


def prepared_test(m, n, d, method="auto", reference="shared", adaptive=False):
    """A test whose noise is already drawn, as in any search, so that simulation is left out."""
    import jax

    import rankjax as rj
    from rankjax._ranking.ranker import Ranker

    def simulate(key, theta, n):
        return theta["shift"] + jax.random.normal(key, (n, d))

    kernel = rj.kernels.Gaussian(None if adaptive else math.sqrt(2 * d - 1))
    data = np.random.default_rng(0).normal(size=(n, d))
    test = rj.RankTest(simulate, data, key=0, statistic=rj.MMD(kernel, reference, method), m=m)
    return test.changed(Ranker.with_kept_noise)


def peers_inputs(m, n, d):
    """The very data sets and reference that rankjax uses, in units of the bandwidth."""
    test = prepared_test(m, n, d, "exact")
    draws = test.ranker(test.parameters(THETA)).draws()
    drawn = np.concatenate([draws.seeds[1][0], draws.pilot_seeds[1][0][:1]])
    drawn[0] = test.data
    drawn /= math.sqrt(2 * d - 1)
    return drawn[:m], drawn[m]


def floor(m, n, d):
    """Seconds for the unavoidable `exp` calls, or multiplications, at XLA's best rate."""
    import jax
    import jax.numpy as jnp

    pairs = m * (n * (n - 1) / 2 + n * n)
    x, square = jnp.linspace(0, 1, 64 * 1024).reshape(64, -1), jnp.ones((2048, 2048))
    exps = jax.jit(lambda x: jax.lax.map(lambda a: jnp.exp(a[:, None] * x[0]).sum(1).sum(), x))
    product = jax.jit(lambda x: jnp.matmul(x, x + 1, precision="highest"))
    per_exp = first_and_warm(lambda: exps(x))[1] / (64 * 1024**2)
    return pairs * max(per_exp, d * first_and_warm(lambda: product(square))[1] / 2048**3)


def main(tool, m, n, d, path):
    if peer := (TOOLS | APPROXIMATE).get(tool):
        with np.load(path) as saved:
            run = peer(*saved.values())
    else:
        test = prepared_test(
            m, n, d, "exact" if "exact" in tool else "auto", adaptive="default" in tool
        )

        def run():
            return test.reference_variables(THETA)

    first, warm = first_and_warm(run, 0.7)
    hand_back({"first": first, "warm": warm, "z": np.asarray(run(), float).tolist()})


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:5]), sys.argv[5])
