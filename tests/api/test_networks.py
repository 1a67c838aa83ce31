import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rankjax as rj

KEY, N = jax.random.key(0), 384
_angle = np.random.default_rng(0).uniform(0, np.pi, 1024)
ARC = np.column_stack([2 * np.cos(_angle) + 1, 2 * np.sin(_angle) - 3])
ARC += np.random.default_rng(1).normal(0, 0.1, ARC.shape)
KERNEL = rj.kernels.Gaussian(1.0)
ADAM = optax.adam(0.01)


def noise(key, n):
    return jax.random.normal(key, (n, 2))


def equinox_simulate(key, network, n):
    return jax.vmap(network)(noise(key, n))


def arc_test(simulate):
    return rj.RankTest(simulate, ARC[:N], key=0, statistic=rj.MMD(), m=4)


def assert_learns(simulate, network, **options):
    fit = rj.fit(arc_test(simulate), network, fresh_keys=True, steps=800, **options)
    before, after = (rj.mmd2(ARC[N:], simulate(KEY, x, 640), KERNEL) for x in (network, fit.theta))
    assert after < 0.02 < 0.4 < before
    return fit.theta


def test_an_equinox_generator():
    assert_learns(equinox_simulate, eqx.nn.MLP(2, 2, 32, 2, key=KEY))


def test_only_the_trainable_leaves_move():
    network = eqx.nn.MLP(2, 2, 32, 2, key=KEY)
    spec = eqx.tree_at(lambda n: n.layers[2].bias, jax.tree.map(lambda _: False, network), True)
    for trainable in ("layers.2.bias", spec):
        options = {"trainable": trainable, "fresh_keys": True, "optimizer": ADAM}
        theta = rj.fit(arc_test(equinox_simulate), network, steps=5, **options).theta
        assert eqx.tree_equal(theta.layers[:2], network.layers[:2])
        assert not np.allclose(theta.layers[2].bias, network.layers[2].bias)


@pytest.mark.slow
def test_100_000_parameters_and_image_rows():
    def simulate(key, network, n):
        return equinox_simulate(key, network, n).reshape(n, 8, 8)

    network, images = eqx.nn.MLP(2, 64, 300, 2, key=KEY), np.ones((32, 8, 8))
    kernel = rj.kernels.Embedded(rj.kernels.Energy(1.0), lambda image: image.mean(0))
    test = rj.RankTest(simulate, images, key=0, statistic=rj.MMD(kernel), m=4)
    assert test.parameters(network).size > 100_000
    fit = rj.fit(test, network, steps=100)
    assert np.abs(simulate(KEY, fit.theta, 32).mean(1) - 1).mean() < 0.2


def test_a_network_with_no_gradient_says_so():
    def simulate(key, network, n):
        return jnp.round(equinox_simulate(key, network, n))

    assert (
        rj.fit(arc_test(simulate), eqx.nn.MLP(2, 2, 16, 1, key=KEY), steps=2).status
        == "no_gradient"
    )


@pytest.fixture
def nnx():
    return pytest.importorskip("flax.nnx")


@pytest.mark.slow
def test_an_nnx_generator_keeps_its_tied_weights_and_batch_statistics(nnx):
    class Generator(nnx.Module):
        def __init__(self, rngs):
            self.first, self.last = nnx.Linear(2, 32, rngs=rngs), nnx.Linear(32, 2, rngs=rngs)
            self.second = self.third = nnx.Linear(32, 32, rngs=rngs)
            self.norm = nnx.BatchNorm(32, use_running_average=True, rngs=rngs)

        def __call__(self, z):
            return self.last(nnx.relu(self.third(nnx.relu(self.second(self.norm(self.first(z)))))))

    def simulate(key, network, n):
        return network(noise(key, n))

    network = Generator(nnx.Rngs(0))
    trained = assert_learns(simulate, network)
    assert trained.second is trained.third
    np.testing.assert_array_equal(trained.norm.var[...], 1)
    for trainable in ("last", nnx.PathContains("last")):
        options = {"trainable": trainable, "steps": 3, "fresh_keys": True, "optimizer": ADAM}
        tuned = rj.fit(arc_test(simulate), network, **options).theta
        np.testing.assert_array_equal(tuned.first.kernel[...], network.first.kernel[...])
        assert not np.allclose(tuned.last.kernel[...], network.last.kernel[...])


@pytest.mark.slow
def test_an_nnx_module_with_its_own_rng_is_refused(nnx):
    rngs = nnx.Rngs(0)
    network = nnx.Sequential(nnx.Linear(2, 2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    with pytest.raises(ValueError, match="its own RNG"):
        arc_test(lambda key, theta, n: theta(noise(key, n))).rank(network)
    with pytest.raises(ValueError, match="its own RNG"):
        arc_test(lambda key, theta, n: theta * network(noise(key, n))).rank(1.0)


@pytest.mark.slow
def test_a_linen_generator():
    nn = pytest.importorskip("flax.linen")
    norm = nn.BatchNorm(use_running_average=True)
    model = nn.Sequential([nn.Dense(32), norm, nn.relu, nn.Dense(32), nn.relu, nn.Dense(2)])
    variables = model.init(KEY, noise(KEY, 1))
    trained = assert_learns(lambda key, theta, n: model.apply(theta, noise(key, n)), variables)
    assert eqx.tree_equal(trained["batch_stats"], variables["batch_stats"])
