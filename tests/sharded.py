"""Run by `test_devices` in fresh processes: `python -m tests.sharded JOB [port process_id]`."""

import contextlib
import functools
import json
import sys

import equinox as eqx
import jax
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec

DATA = np.random.default_rng(0).normal(size=30)
BOUNDS = {"ar": (-0.9, 0.9), "scale": (0.1, 9)}
THETA = {"ar": 0.2, "scale": 0.9}
GRID = {"ar": np.linspace(-0.5, 0.5, 7), "scale": [0.7, 0.9, 1.1]}


@functools.cache
def ranks():
    import rankjax as rj

    model = rj.models.ARIMA(burn_in=5)
    options = {"key": 0, "m": 41, "statistic": rj.Score(model.log_likelihood, whiten=False)}
    test = rj.RankTest(model, DATA, BOUNDS, **options)
    return {
        "rank": int(test.rank(THETA)),
        "region": rj.region(test, GRID).ranks.tolist(),
        "audit": rj.audit(model, THETA, 30, repeats=25, **options).ranks.tolist(),
        "interval": list(rj.interval(test, "ar")),
    }


@functools.cache
def verbs():
    """The calls that `ranks` leaves out."""
    import rankjax as rj

    def generate(key, network, n):
        return jax.vmap(network)(jax.random.normal(key, (n, 2)))

    model, bounds = rj.models.Normal(), {"loc": (-9, 9), "scale": (0.1, 9)}
    start = {"loc": 1.0, "scale": 2.0}

    def line(key, theta, n):
        return model(key, theta, n) + theta["loc"] * np.linspace(-1, 1, n)

    result = rj.infer(line, DATA, bounds, key=0, m=100)
    test = rj.RankTest(model, DATA, bounds, key=0, statistic=rj.MMD(), m=20)
    host = rj.from_numpy(lambda rng, theta, n: rng.normal(theta["loc"], theta["scale"], n))
    training = rj.RankTest(generate, DATA, key=0, statistic=rj.MMD(), m=4)
    network = eqx.nn.MLP(2, 1, 8, 2, key=jax.random.key(0))
    trained = rj.fit(training, network, fresh_keys=True, steps=5).theta
    found = {
        "infer": result.intervals["loc"].high,
        "fit": rj.fit(result.test).theta["loc"],
        "adam": rj.fit(test, start, optimizer=optax.adam(0.05), steps=5).theta["loc"],
        "spsa": rj.fit(test, start, gradient=rj.SPSA(), steps=5).theta["loc"],
        "network": 100 * (trained.layers[2].bias - network.layers[2].bias)[0],
        "rashomon": rj.rashomon_set(result.test, 8, prediction=lambda t: t["loc"])["loc"].max(),
        "gradient": jax.grad(test.gap)(start)["loc"],
        "host": rj.RankTest(host, DATA, bounds, key=0, statistic=rj.MMD(), m=20).gap(start),
    }
    return {name: float(value) for name, value in found.items()}


def placements():
    """For each way to choose devices: a rank, a fit, and the devices that hold them."""
    import rankjax as rj

    second = jax.devices()[1]
    mesh = jax.make_mesh((2,), ("rows",))
    data = DATA.astype(np.float32)
    statistic = rj.Statistic(lambda key, theta, x: (x.mean() - theta["loc"]) ** 2)

    def run(data=data, offset=0.0, loc=0.1, context=None):
        def simulate(key, theta, n):
            return theta["loc"] + offset + jax.random.normal(key, (n,))

        with context or contextlib.nullcontext():
            test = rj.RankTest(simulate, data, {"loc": (-9, 9)}, key=0, statistic=statistic, m=40)
            rank = test.rank({"loc": loc})
            fitted = rj.fit(test, {"loc": loc}, optimizer=optax.adam(0.05), steps=40).theta["loc"]
            others = [jax.jit(test.rank)({"loc": loc}), rj.region(test, {"loc": [0.1]}).ranks[0]]
            high = rj.interval(test, "loc").high
        held = [sorted(device.id for device in x.devices()) for x in (rank, fitted)]
        return {"ranks": list(map(int, [rank, *others])), "ends": [float(fitted), high], "on": held}

    return {
        "plain": run(),
        "data": run(data=jax.device_put(data, second)),
        "captured": run(offset=jax.device_put(np.zeros(30, np.float32), second)),
        "theta": run(loc=jax.device_put(np.float32(0.1), second)),
        "default": run(context=jax.default_device(second)),
        "sharded": run(data=jax.device_put(data, NamedSharding(mesh, PartitionSpec("rows")))),
        "mesh": run(context=_lazily(lambda: jax.set_mesh(mesh))),
        "small mesh": run(
            context=_lazily(lambda: jax.set_mesh(jax.make_mesh((1,), ("x",), devices=[second])))
        ),
    }


@contextlib.contextmanager
def _lazily(make):
    with make():
        yield


if __name__ == "__main__":
    if sys.argv[2:]:
        address = f"127.0.0.1:{sys.argv[2]}"
        jax.distributed.initialize(
            address,
            2,
            int(sys.argv[3]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    job = {"ranks": ranks, "verbs": verbs, "placements": placements}[sys.argv[1]]
    print(json.dumps(job() | {"devices": jax.device_count()}))
