"""Each call's first time, at the usual size and at ten times its rows, columns or parameters.

A size has its own process, in which the calls come in the order that a user's would.
"""

import sys

import numpy as np

from .report import hand_back, in_fresh_process, seconds, table

# Rows, columns and parameters.
SIZES = {
    "Usual": (200, 1, 2),
    "2,000 rows": (2000, 1, 2),
    "10 columns": (200, 10, 2),
    "20 parameters": (200, 1, 20),
}


def times(n, columns, parameters):
    """A mean and a scale, with a slope on a covariate for each further parameter."""
    import jax
    import matplotlib

    import rankjax as rj

    matplotlib.use("Agg")
    rng = np.random.default_rng(0)
    design = rng.normal(size=(n, parameters - 2))
    bounds = {"loc": (-100, 100), "scale": (0.01, 100)}
    bounds |= {f"b{i}": (-10, 10) for i in range(parameters - 2)}
    truth = dict.fromkeys(bounds, 0.0) | {"scale": 1.0}

    def simulate(key, theta, n, noise=jax.random.normal):
        mean = theta["loc"] + sum(theta[f"b{i}"] * x[:, None] for i, x in enumerate(design.T))
        return mean + theta["scale"] * noise(key, (n, columns))

    def rival(key, theta, n):
        return simulate(key, theta, n, jax.random.laplace)

    data = rng.normal(size=(n, columns))
    results = []
    found = {"`infer`": seconds(lambda: results.append(rj.infer(simulate, data, bounds, key=0)))}
    result = results[0]
    other = rj.infer(rival, data, bounds, key=0)
    test = rj.RankTest(simulate, data, bounds, key=1)
    calls = {
        "p_value": lambda: result.p_value({"loc": 0}),
        "profile": lambda: result.profile("loc"),
        "predict": lambda: result.predict(np.max),
        "plot": result.plot,
        "compare": lambda: rj.compare({"normal": result, "Laplace": other}),
        "rank": lambda: test.rank(truth),
        "fit": lambda: rj.fit(test),
        "interval": lambda: rj.interval(test, "loc"),
        "rashomon_set": lambda: rj.rashomon_set(test, 10),
        "audit": lambda: rj.audit(simulate, truth, n, bounds, key=0, repeats=200),
    }
    if parameters == 2:
        calls["region"] = lambda: rj.region(test)
    return found | {f"`{name}`": seconds(call) for name, call in calls.items()}


if __name__ == "__main__":
    if sys.argv[1:]:
        hand_back({"times": times(*map(int, sys.argv[1:]))})
    else:
        columns = [in_fresh_process("verbs", *size)["times"] for size in SIZES.values()]
        rows = ((call, *(column.get(call, "") for column in columns)) for call in columns[0])
        table("First calls, s", ["Call", *SIZES], rows)
