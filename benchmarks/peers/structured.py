"""sbi beside rankjax on structured models: `python -m benchmarks.peers.structured [NAME ...]`.

sbi trains NPE once, under a uniform prior on the bounds, on as many simulations as one of rankjax's
analyses takes. It gets a summary network for the curve, and the usual summaries for the others.
"""

import sys
import time

import jax
import numpy as np
import pandas as pd

from .. import likelihood
from ..catalogue import named
from ..report import hand_back, in_fresh_process, table

DATA_SETS = 30
# Five times sbi's default, which would take far longer on this many simulations.
BATCH = 1000


def autocorrelations(problem, y):
    variance = np.mean(y**2, axis=1)
    lagged = [np.mean(y[:, lag:] * y[:, :-lag], axis=1) / variance for lag in (1, 2, 3, 4)]
    return np.column_stack([np.log(variance), *lagged])


def analysis_of_variance(problem, y):
    """The slope and spread within the groups, and the mean and spread of their intercepts."""
    member = pd.get_dummies(problem.context["group"]).to_numpy(float)
    average = member / member.sum(0)
    x = problem.context["x"]
    x_within = x - x @ average @ member.T
    y_within = y - y @ average @ member.T
    slope = y_within @ x_within / (x_within @ x_within)
    within = np.std(y_within - slope[:, None] * x_within, axis=1)
    intercepts = (y - slope[:, None] * x) @ average
    return np.column_stack([slope, np.log(within), intercepts.mean(1), np.log(intercepts.std(1))])


# What sbi sees of each data set, and whether a network summarises that.
VIEWS = {
    "growth": (lambda problem, y: np.log(y), True),
    "groups": (analysis_of_variance, False),
    "ma2": (autocorrelations, False),
}


def run_rankjax(name, _):
    for seed in range(DATA_SETS):
        result = named(name).infer(seed)
        yield [tuple(interval) for interval in result.intervals.values()], result.simulations


def run_sbi(name, simulations):
    import torch
    from sbi.inference import NPE
    from sbi.neural_nets import posterior_nn
    from sbi.neural_nets.embedding_nets import FCEmbedding
    from sbi.utils import BoxUniform

    problem = named(name)
    view, has_network = VIEWS[name]

    def simulate(key, x):
        drawn = problem.simulate(key, dict(zip(problem.truth, x, strict=True)), problem.n)
        return drawn if problem.context is None else drawn["y"]

    def seen(y):
        return torch.tensor(view(problem, np.asarray(y, float)), dtype=torch.float32)

    torch.manual_seed(0)
    prior = BoxUniform(*torch.tensor(likelihood.box_of(problem), dtype=torch.float32).T)
    theta = prior.sample((simulations,))
    keys = jax.random.split(jax.random.key(0), simulations)
    x = seen(jax.jit(jax.vmap(simulate))(keys, theta.numpy()))
    network = FCEmbedding(x.shape[1]) if has_network else torch.nn.Identity()
    inference = NPE(prior, posterior_nn("maf", embedding_net=network), show_progress_bars=False)
    inference.append_simulations(theta, x).train(training_batch_size=BATCH)
    posterior = inference.build_posterior()
    for seed in range(DATA_SETS):
        observed = seen(problem.data(seed)[None])
        draws = posterior.sample((4000,), x=observed, show_progress_bars=False)
        yield np.quantile(draws.numpy(), [0.025, 0.975], axis=0).T, simulations


TOOLS = {"rankjax": run_rankjax, "sbi": run_sbi}


def measure(tool, name, simulations):
    runs, clock = [], []
    for run in TOOLS[tool](name, int(simulations)):
        runs.append(run)
        clock.append(time.process_time())
    ends, spent = zip(*runs, strict=True)
    low, high = np.moveaxis(ends, -1, 0)
    truth = list(named(name).truth.values())
    costs = int(np.median(spent)), clock[0], np.median(np.diff(clock))
    coverage = 100 * np.mean((low <= truth) & (high >= truth), axis=0)
    print()  # sbi ends with no newline
    hand_back({"row": [*costs, np.median(high - low, axis=0).tolist(), coverage.tolist()]})


def rows(names):
    for name in names:
        simulations = 0
        for tool in TOOLS:
            row = in_fresh_process("peers.structured", tool, name, simulations)["row"]
            simulations = row[0]
            yield name, tool, *row


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1] in TOOLS:
        measure(*sys.argv[1:])
    else:
        header = ["Model", "Tool", "Simulations", "First answer, CPU s", "New data, CPU s"]
        header += ["Median widths", "Coverage, %"]
        table(f"Structured models, {DATA_SETS} data sets", header, rows(sys.argv[1:] or VIEWS))
