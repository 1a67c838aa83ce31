"""All that is learned of one simulator, and a short memory of it."""

import collections
import hashlib
from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from .._core.arrays import is_traced
from .._core.trees import Uncompared, take_apart
from .._data.data_set import Layout
from .._features.structure import Structure
from .._simulators.base import AbstractSimulator
from .._space.parameters import Parameters
from .curves import Curves, learn_curves
from .discovery import discover
from .indices import learn_indices
from .network import Network, learn_network
from .table import Table

# The structure is sought in about this many cells, with so many replicates at each theta.
_CELLS = 2**19
_REPLICATES = 8
_MOST_THETAS = 256
_LEAST_THETAS = 8
LEAST_SIMULATIONS = _REPLICATES * _LEAST_THETAS
# The share of an allowance that this may take.
_DISCOVERY_SHARE = 0.1
# With more parameters, a table covers the bounds too thinly to help.
_MOST_PARAMETERS = 12
_REMEMBERED = 8
_MEMORY: collections.OrderedDict[Hashable, "Learned"] = collections.OrderedDict()


class Learned(eqx.Module):
    """With no structure, the rows are independent and alike."""

    structure: Structure | None = None
    indices: Float[Any, "p columns rows"] | None = None
    curves: Curves | None = None
    network: Network | None = None
    # Whether any simulations were seen. If not, a lack of structure means nothing.
    explored: bool = eqx.field(static=True, default=False)
    _simulations: Uncompared[int] = eqx.field(static=True, default=Uncompared(0))

    @property
    def simulations(self) -> int:
        return self._simulations.value


def learn(
    simulator: AbstractSimulator, layout: Layout, theta: Parameters, lags: int, allowance: float
) -> Learned:
    """From at most `allowance` simulations. Only the shapes and the bounds of `theta` are used."""
    theta = theta.at(np.zeros(theta.size))
    given = (simulator, layout, theta)
    if is_traced(given) or allowance < LEAST_SIMULATIONS:
        return Learned()
    # A test may be built under the user's `jit`, and this work must be done at once even then.
    with jax.core.eval_context():
        if simulator.on_host:  # its code may read anything, so no two are known to be equal
            return _learn(Table(*given), lags, allowance)
        name = (_fingerprint((given, list(layout.labels().values()))), lags, allowance)
        if name not in _MEMORY:
            _MEMORY[name] = _learn(Table(*given), lags, allowance)
        _MEMORY.move_to_end(name)
        if len(_MEMORY) > _REMEMBERED:
            _MEMORY.popitem(last=False)
        return _MEMORY[name]


def _fingerprint(tree: PyTree) -> Hashable:
    arrays, signature = take_apart(tree)
    digest = hashlib.blake2b()
    for array in arrays:
        is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(array) if is_key else array).tobytes())
    return signature, digest.digest()


def _learn(table: Table, lags: int, allowance: float) -> Learned:
    bounds = table.theta.bounds
    closed = bounds is not None and bounds.finite
    count = np.clip(_CELLS // (_REPLICATES * table.layout.cells), _LEAST_THETAS, _MOST_THETAS)
    count = min(count, max(_DISCOVERY_SHARE * allowance / _REPLICATES, _LEAST_THETAS))
    stack = table.survey(int(count), _REPLICATES)
    structure = discover(stack, table.layout, table.theta.size, lags) if len(stack) else None
    indices = curves = network = None
    if structure is not None and closed and table.theta.size:
        few = table.theta.size <= _MOST_PARAMETERS
        if structure.lags and few:
            network = learn_network(table, structure, allowance - table.simulations)
        elif structure.trend and not (structure.lags or structure.groupings):
            if np.unique(stack[~np.isnan(stack)]).size == 2 and table.layout.missing != "simulated":
                indices = learn_indices(table, structure, allowance - table.simulations)
            if few and indices is None:
                curves = learn_curves(table, structure, allowance - table.simulations)
    explored = bool(len(stack))
    return Learned(structure, indices, curves, network, explored, Uncompared(table.simulations))
