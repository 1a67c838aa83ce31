"""One g-and-k analysis, imports included: `python -m benchmarks.peers.inference TOOL`.

The peers get about 10,000 simulations, summaries from the octiles, and their tutorials' settings.
"""

import sys
import tempfile
import time

import numpy as np

from ..report import hand_back

BOUNDS = {"A": (0, 10), "B": (0, 10), "g": (0, 10), "k": (0, 3)}
SIMULATIONS = 10_000


def simulate(rng, a, b, g, k):
    z = rng.standard_normal((*np.shape(a)[:1], 250))
    return a + b * (1 + 0.8 * np.tanh(g * z / 2)) * z * (1 + z * z) ** k


def summarise(x):
    e = np.quantile(x, np.arange(1, 8) / 8, axis=-1)
    spread = e[5] - e[1] + 1e-12
    shape = (e[5] + e[1] - 2 * e[3]) / spread, (e[6] - e[4] + e[2] - e[0]) / spread
    return np.stack([e[3], spread, *shape], axis=-1)


def run_rankjax(data, rng):
    import rankjax as rj

    intervals = rj.infer(rj.models.GAndK(), data, BOUNDS, key=0).intervals
    return [interval.width for interval in intervals.values()]


def run_sbi(data, rng):
    import torch
    from sbi.inference import NPE
    from sbi.utils import BoxUniform

    torch.manual_seed(0)
    prior = BoxUniform(*torch.tensor(list(BOUNDS.values()), dtype=torch.float32).T)
    theta = prior.sample((SIMULATIONS,))
    x = torch.tensor(summarise(simulate(rng, *theta.numpy().T[:, :, None])), dtype=torch.float32)
    inference = NPE(prior, show_progress_bars=False)
    inference.append_simulations(theta, x).train()
    observed = torch.tensor(summarise(data), dtype=torch.float32)
    draws = inference.build_posterior().sample((4000,), x=observed, show_progress_bars=False)
    return np.ptp(np.quantile(draws.numpy(), [0.025, 0.975], axis=0), axis=0).tolist()


def run_pyabc(data, rng):
    import pyabc
    from pyabc.weighted_statistics import weighted_quantile

    prior = pyabc.Distribution(**{p: pyabc.RV("uniform", a, b - a) for p, (a, b) in BOUNDS.items()})
    abc = pyabc.ABCSMC(
        lambda theta: {"s": summarise(simulate(rng, *(theta[p] for p in BOUNDS)))},
        prior,
        pyabc.AdaptivePNormDistance(),
        population_size=200,
        sampler=pyabc.SingleCoreSampler(),
    )
    with tempfile.TemporaryDirectory() as folder:
        abc.new(f"sqlite:///{folder}/abc.db", {"s": summarise(data)})
        frame, weights = abc.run(max_total_nr_simulations=SIMULATIONS).get_distribution()
    low, high = (
        np.array([weighted_quantile(frame[p].to_numpy(), weights, alpha=a) for p in BOUNDS])
        for a in (0.025, 0.975)
    )
    return (high - low).tolist()


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    run = {"rankjax": run_rankjax, "sbi": run_sbi, "pyABC": run_pyabc}[sys.argv[1]]
    began = time.perf_counter()
    result = {"widths": run(simulate(rng, 3, 1, 2, 0.5), rng)}
    result |= {"first": time.perf_counter() - began, "cpu": time.process_time()}
    if sys.argv[1] == "rankjax":
        began = time.perf_counter()
        for _ in range(5):
            run(simulate(rng, 3, 1, 2, 0.5), rng)
        result["warm"] = (time.perf_counter() - began) / 5
    print()  # sbi ends with no newline
    hand_back(result)
