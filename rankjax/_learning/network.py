"""A small network that reads a series' own fit, and says where theta lies.

A score looks only at theta, and has little power where theta's series vary wildly. The network has
seen series from all over the bounds, so it knows when another theta explains one far better.
"""

import itertools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .._core import compiled
from .._core.arrays import dot, float_dtype
from .._core.terminal import progress
from .._features.series import OwnFit, own_fit
from .._features.structure import Cells, Structure, filled
from .belief import Belief, Cube, Mixture
from .table import Table

# The network learns from this many data sets, times one more than the square of the parameters.
_UNIT_SETS = 2**12
_MOST_SETS = 2**16
_LEAST_SETS = 2**10
# Long series need no more than this many cells in all: their scores have power on their own.
_MOST_CELLS = 2**26
# Small enough to train in some ten CPU seconds. The score, not the network, gives the precision.
_WIDTH = 96
_DEPTH = 3
_PARTS = 8
_EPOCHS = 32
_BATCH = 256
_LEARNING_RATE = 5e-3
_STEPS_PER_WARM_UP_STEP = 50
# The first biases and the last layer start this small, so that the first belief is the whole cube.
_SMALL_START = 0.1
# Inputs are centred and scaled by these quantiles: a normal's mean, and a deviation either way.
_LEVELS = (0.16, 0.5, 0.84)
# An input that is mostly constant takes its scale from this share of its mean deviation.
_RARE_SCALE = 0.01
# A series with a trend also gives its level in so many stretches.
_STRETCHES = 16

Layers = list[tuple[Float[Array, "inputs outputs"], Float[Array, " outputs"]]]


class Reader(eqx.Module):
    """What the network is shown of a data set."""

    structure: Structure

    def __call__(self, data_set: Array) -> Float[Array, " inputs"]:
        cells = self.structure.arrange(data_set)
        return self.inputs(cells, own_fit(cells, self.structure))

    def inputs(self, cells: Cells, fit: OwnFit) -> Float[Array, " inputs"]:
        units = [fit.level, fit.level / fit.spread, jnp.log(fit.spread)]
        parts = [jnp.arcsinh(jnp.concatenate(units)), fit.pattern]
        if self.structure.trend:
            rows = self.structure.rows
            ages = np.arange(rows) if self.structure.ages is None else self.structure.ages
            stretches = jnp.arange(min(_STRETCHES, rows))[:, None]
            members = (ages * len(stretches) // (ages.max() + 1) == stretches).astype(cells.dtype)
            members /= jnp.maximum(members.sum(1, keepdims=True), 1)
            z = (filled(cells, fit.level[:, None]) - fit.level[:, None]) / fit.spread[:, None]
            parts.append(dot(z, members.T).ravel())
        return jnp.concatenate(parts)


class Network(eqx.Module):
    cube: Cube
    centre: Float[Array, " inputs"]
    scale: Float[Array, " inputs"]
    layers: Layers

    def __call__(self, inputs: Float[Array, " inputs"]) -> Belief:
        x = _standardised(jnp.nan_to_num(inputs), self.centre, self.scale)
        return Belief.of(_mixture(self.layers, x, len(self.cube.middle)))


def _standardised(inputs: Any, centre: Any, scale: Any) -> Any:
    return 2 * inputs.__array_namespace__().asinh((inputs - centre) / (2 * scale))


def _mixture(layers: Layers, x: Float[Array, "*batch inputs"], p: int) -> Mixture:
    first, *middle, last = layers
    hidden = jax.nn.silu(dot(x, first[0]) + first[1])
    for weights, biases in middle:
        hidden += jax.nn.silu(dot(hidden, weights) + biases)
    outputs = (dot(hidden, last[0]) + last[1]).reshape(*x.shape[:-1], _PARTS, -1)
    logits, means, log_scales, shear = jnp.split(outputs, [1, 1 + p, 1 + 2 * p], axis=-1)
    shear = jnp.tril(shear.reshape(*shear.shape[:-1], p, p), -1) + jnp.eye(p)
    # At first each part is about as wide as the cube.
    log_scales += 1
    roots = shear * jnp.exp(log_scales)[..., None]
    return Mixture(jax.nn.log_softmax(logits[..., 0]), means, roots, log_scales.sum(-1))


def _optimiser(steps: int) -> Any:
    import optax  # slow to import, and independent rows do without it

    schedule = optax.warmup_cosine_decay_schedule(
        0, _LEARNING_RATE, steps // _STEPS_PER_WARM_UP_STEP, steps
    )
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule))


def _epoch(
    steps: int,
    layers: Layers,
    state: PyTree,
    inputs: Float[Array, "batches batch inputs"],
    places: Float[Array, "batches batch p"],
) -> tuple[Layers, PyTree]:
    def loss(layers: Layers, inputs: Array, places: Array) -> Array:
        return -_mixture(layers, inputs, places.shape[1]).log_density(places).mean()

    def update(carry: tuple[Layers, PyTree], batch: tuple[Array, Array]) -> tuple[PyTree, None]:
        layers, state = carry
        gradient = jax.tree.map(jnp.nan_to_num, jax.grad(loss)(layers, *batch))
        change, state = _optimiser(steps).update(gradient, state)
        return (eqx.apply_updates(layers, change), state), None

    return jax.lax.scan(update, (layers, state), (inputs, places))[0]


def _first_state(steps: int, layers: Layers) -> PyTree:
    return _optimiser(steps).init(layers)


def _first_layers(inputs: int, p: int, rng: np.random.Generator) -> Layers:
    sizes = [inputs, *[_WIDTH] * _DEPTH, _PARTS * (1 + 2 * p + p * p)]
    layers = [
        (rng.normal(0, before**-0.5, (before, after)), rng.normal(0, _SMALL_START, after))
        for before, after in itertools.pairwise(sizes)
    ]
    layers[-1] = (_SMALL_START * layers[-1][0], layers[-1][1])
    return jax.tree.map(lambda x: x.astype(float_dtype()), layers)


def learn_network(table: Table, structure: Structure, allowance: float) -> Network | None:
    from scipy.stats import qmc  # slow to import

    bounds = table.theta.bounds
    assert bounds is not None
    p = table.theta.size
    count = min(
        _UNIT_SETS * (1 + p * p), _MOST_SETS, _MOST_CELLS // structure.places.size, allowance
    )
    count = int(count) // _LEAST_SETS * _LEAST_SETS
    if not count:
        return None
    cube = Cube.of(bounds)
    places = 2 * qmc.Sobol(p, rng=table.rng).random_base2((count - 1).bit_length())[:count] - 1
    inputs, usable = table.simulate(cube.theta(places), Reader(structure))
    usable &= np.isfinite(inputs).all(1)
    if usable.sum() < _BATCH:
        return None
    places = places[usable].astype(inputs.dtype)
    low, centre, high = np.quantile(inputs[usable], _LEVELS, axis=0).astype(inputs.dtype)
    scale = (high - low) / 2 + _RARE_SCALE * np.abs(inputs[usable] - centre).mean(0) + 1e-6
    inputs = _standardised(inputs[usable], centre, scale)
    batches = len(inputs) // _BATCH
    layers = _first_layers(inputs.shape[1], p, table.rng)
    state = compiled.bind(_first_state, _EPOCHS * batches)(layers)
    epoch = compiled.bind(_epoch, _EPOCHS * batches)
    with progress("Learning", _EPOCHS) as bar:
        for _ in range(_EPOCHS):
            order = table.rng.permutation(len(inputs))[: batches * _BATCH].reshape(batches, -1)
            layers, state = jax.block_until_ready(
                epoch(layers, state, inputs[order], places[order])
            )
            bar.update()
    return Network(cube, centre, scale, jax.device_get(layers))
