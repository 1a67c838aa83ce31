"""m unbiased Gaussian MMD² against one reference. Each tool takes (sets, reference) in units of the
bandwidth, and returns a function that computes them."""

import numpy as np


def _combine(within, cross, reference_within, n):
    """From sums over all pairs, i = j included."""
    return (within + reference_within - 2 * n) / (n * (n - 1)) - 2 * cross / n**2


def _plain_jax(total):
    def tool(sets, reference):
        import jax

        @jax.jit
        def run(sets, y):
            batch = None if jax.default_backend() == "cpu" else max(1, 2**28 // len(y) ** 2)
            sums = jax.lax.map(lambda x: (total(x, x), total(x, y)), sets, batch_size=batch)
            return _combine(*sums, total(y, y), len(y))

        arrays = jax.device_put((sets, reference))
        return lambda: run(*arrays)

    return tool


def _by_differences(x, y):
    import jax.numpy as jnp

    return (
        jnp.exp(-sum((a[:, None] - b) ** 2 for a, b in zip(x.T, y.T, strict=True)) / 2).sum(1).sum()
    )


def _by_product(x, y):
    import jax.numpy as jnp

    half_x, half_y = ((rows**2).sum(1) / 2 for rows in (x, y))
    return jnp.exp(jnp.matmul(x, y.T, precision="highest") - half_x[:, None] - half_y).sum(1).sum()


def plain_jax(sets, reference):
    return _plain_jax(_by_differences if sets.shape[2] <= 2 else _by_product)(sets, reference)


def coreax(sets, reference):
    from coreax.kernels import SquaredExponentialKernel

    kernel = SquaredExponentialKernel(1.0)
    return _plain_jax(lambda x, y: kernel.compute_mean(x, y) * len(x) * len(y))(sets, reference)


def pytorch(sets, reference):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    sets, y = (torch.as_tensor(x, device=device) for x in (sets, reference[None]))
    batch = max(1, (2**28 if device == "cuda" else 2**20) // len(reference) ** 2)

    def total(x, y):
        half_x, half_y = (rows.square().sum(2, keepdim=True) / -2 for rows in (x, y))
        left = torch.cat([x, half_x, torch.ones_like(half_x)], 2)
        right = torch.cat([y, torch.ones_like(half_y), half_y], 2)
        return (left @ right.mT).exp_().sum((1, 2))

    def run():
        sums = torch.cat([torch.stack([total(x, x), total(x, y)]) for x in sets.split(batch)], 1)
        return _combine(*sums, total(y, y), len(reference)).cpu().numpy()

    return run


def keops(sets, reference):
    from pykeops.numpy import LazyTensor

    def total(x, y):
        distances = LazyTensor(x[:, :, None]).sqdist(LazyTensor(y[:, None]))
        return (distances / -2).exp().sum(dim=2).sum((1, 2))

    y = reference[None]
    return lambda: _combine(total(sets, sets), total(sets, y), total(y, y), len(reference))


def scikit_learn(sets, reference):
    import sklearn
    from sklearn.metrics.pairwise import rbf_kernel

    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)

    def total(x, y):
        return rbf_kernel(x, y, gamma=0.5).sum(dtype=float)

    def run():
        sums = np.transpose([(total(x, x), total(x, reference)) for x in sets])
        return _combine(*sums, total(reference, reference), len(reference))

    return run


def scipy(sets, reference):
    """`monte_carlo_test` takes vectors, so it is handed each data set's number."""
    from scipy.stats import monte_carlo_test

    def total(x, y):
        exponent = x @ y.T
        exponent -= (x**2).sum(1)[:, None] / 2
        exponent -= (y**2).sum(1) / 2
        return np.exp(exponent, out=exponent).sum()

    def run():
        shared = total(reference, reference)

        def statistic(number):
            x = sets[int(number[0])]
            return _combine(total(x, x), total(x, reference), shared, len(x))

        def numbers(size):
            return np.arange(1.0, len(sets))[:, None]

        options = {"n_resamples": len(sets) - 1, "vectorized": False, "alternative": "greater"}
        result = monte_carlo_test(np.zeros(1), numbers, statistic, **options)
        return np.append(result.statistic, result.null_distribution)

    return run


def nystroem(sets, reference):
    """An approximation, on as many landmarks as rankjax takes for 16 columns."""
    import sklearn
    from sklearn.kernel_approximation import Nystroem

    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)

    def run():
        features = Nystroem(gamma=0.5, n_components=64, random_state=0).fit(reference).transform
        target = features(reference).mean(0)
        return np.array([np.sum((features(x).mean(0) - target) ** 2) for x in sets])

    return run


APPROXIMATE = {"scikit-learn, Nyström": nystroem}
TOOLS = {
    "plain JAX": plain_jax,
    "coreax": coreax,
    "PyTorch": pytorch,
    "KeOps": keops,
    "scikit-learn": scikit_learn,
    "SciPy": scipy,
}
