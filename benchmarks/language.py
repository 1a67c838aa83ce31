"""Language models: `python -m benchmarks.language [coverage power]`."""

import contextlib
import functools
import io
import sys
import types

import numpy as np

import rankjax as rj

from . import small_generator as generator
from .report import table

BUDGET = 1000
DATA_SETS = 100
REPEATS = 200
SIZES = (25, 50, 100)
LEVEL = 0.05
# The peer's reference sample, and the draws behind its null distribution.
REFERENCE = 1000
BOOTSTRAPS = 500


def coverage():
    ends = []
    for seed in range(DATA_SETS):
        data = generator.complete(np.random.default_rng(seed), generator.TRUTH, 100)
        options = {"key": seed, "iid": True, "budget": BUDGET}
        result = rj.infer(generator.SIMULATOR, data, generator.BOUNDS, **options)
        ends.append([tuple(interval) for interval in result.intervals.values()])
    rows = [
        (name, 100 * np.mean((low <= truth) & (truth <= high)), 100 * np.mean(high < 1), medians)
        for (name, truth), (low, high), medians in zip(
            generator.TRUTH.items(), np.transpose(ends, (1, 2, 0)), np.median(ends, 0), strict=True
        )
    ]
    header = ["Parameter", "Coverage, %", "Excludes 1, %", "Median ends"]
    table(f"The small generator, {DATA_SETS} data sets", header, rows)


class Pools:
    """A completion is known by its row in all the services' pools, laid end to end."""

    def __init__(self):
        from .pools import PROMPTS, SIZES, pool

        pools = [pool(service) for service in SIZES]
        self.prompts = PROMPTS
        self.sizes = SIZES
        self.starts = dict(
            zip(SIZES, np.cumsum([0, *(len(x["texts"]) for x in pools)]), strict=False)
        )
        self.tokens = np.concatenate([x["tokens"] for x in pools])
        rank, likelier, own = np.concatenate([x["standings"] for x in pools], axis=1)
        self.standings = {
            "log rank": np.nanmean(np.log(rank), 1),
            "cumulative": np.nanmean(likelier + own / 2, 1),
        }
        suspected = np.concatenate([x["suspected"] for x in pools])
        self.log_ratios = np.nansum(np.log(suspected / own), 1)

    def draw(self, rng, service, n):
        count = len(self.prompts)
        prompts = np.arange(n) % count
        rows = self.starts[service] + count * rng.integers(self.sizes[service], size=n) + prompts
        return {"prompt": [self.prompts[i] for i in prompts], "row": rows}


def rankjax_test(pools, columns, **options):
    def encode(data):
        return {"prompt": data["prompt"]} | {name: x[data["row"]] for name, x in columns.items()}

    claimed = rj.from_numpy(lambda rng, theta, n: pools.draw(rng, "claimed", n), encode=encode)
    return lambda data, seed: rj.RankTest(claimed, data, key=seed, iid=True, **options).p_value()


def peer_test(pools):
    from model_equality_testing.algorithm import run_two_sample_test
    from model_equality_testing.distribution import CompletionSample
    from model_equality_testing.pvalue import two_sample_parametric_bootstrap_pvalue

    rng = np.random.default_rng(0)
    count = len(pools.prompts)
    claimed = types.SimpleNamespace(sample=lambda n: as_sample(pools.draw(rng, "claimed", n)))

    def as_sample(data):
        return CompletionSample(data["row"] % count, pools.tokens[data["row"]], count)

    @functools.cache
    def null(n):
        with contextlib.redirect_stderr(io.StringIO()):
            return two_sample_parametric_bootstrap_pvalue(
                claimed, n, REFERENCE, BOOTSTRAPS, stat_type="mmd_hamming"
            )

    def test(data, seed):
        options = {"get_pvalue": null(len(data["row"])), "stat_type": "mmd_hamming"}
        return run_two_sample_test(as_sample(data), claimed.sample(REFERENCE), **options)[0]

    return test


def power():
    pools = Pools()
    hamming = rj.MMD(rj.kernels.Hamming(), "all_pairs")
    tests = {
        "rankjax, standings": rankjax_test(pools, pools.standings),
        "rankjax, a suspect": rankjax_test(pools, {"log ratio": pools.log_ratios}),
        "rankjax, Hamming": rankjax_test(pools, {"tokens": pools.tokens}, statistic=hamming, m=40),
        "model-equality-testing": peer_test(pools),
    }

    def rejected(test, service, n):
        draws = (pools.draw(np.random.default_rng([n, i]), service, n) for i in range(REPEATS))
        return 100 * np.mean([test(data, i) <= LEVEL + 1e-6 for i, data in enumerate(draws)])

    rows = (
        (name, *([rejected(test, service, n) for n in SIZES] for service in pools.sizes))
        for name, test in tests.items()
    )
    table(f"Rejected at 5%, in %, with {SIZES} completions", ["Test", *pools.sizes], rows)


if __name__ == "__main__":
    parts = {fn.__name__: fn for fn in (coverage, power)}
    for part in sys.argv[1:] or parts:
        parts[part]()
