"""Run by `test_devices` in fresh processes: `python -m tests.sharded [port process_id]`."""

import functools
import json
import sys

import jax
import numpy as np


@functools.cache
def answers():
    import rankjax as rj

    model, theta = rj.models.ARIMA(burn_in=5), {"ar": 0.5, "scale": 1.0}
    data, bounds = np.random.default_rng(0).normal(size=30), {"ar": (-0.9, 0.9), "scale": (0.1, 9)}
    options = {"key": 0, "m": 41, "statistic": rj.Score(model.log_likelihood)}
    test = rj.RankTest(model, data, bounds, **options)
    grid = {"ar": np.linspace(-0.5, 0.5, 7), "scale": [0.7, 0.9, 1.1]}
    return {
        "devices": jax.device_count(),
        "rank": int(test.rank({"ar": 0.2, "scale": 0.9})),
        "region": rj.region(test, grid).ranks.tolist(),
        "audit": rj.audit(model, theta, 30, repeats=25, **options).ranks.tolist(),
        "interval": list(rj.interval(test, "ar")),
    }


if __name__ == "__main__":
    if sys.argv[1:]:
        address = f"127.0.0.1:{sys.argv[1]}"
        jax.distributed.initialize(
            address,
            2,
            int(sys.argv[2]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    print(json.dumps(answers()))
