"""What is particular to Equinox and Flax modules in theta. Flax is never imported here."""

import sys
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
from jaxtyping import PyTree


def _nnx() -> Any:
    # Whoever holds an NNX module has imported it.
    return sys.modules.get("flax.nnx")


def is_nnx(node: Any) -> bool:
    return _nnx() is not None and isinstance(node, _nnx().Module)


class SplitModule(eqx.Module):
    """An NNX module taken apart, which keeps tied weights tied and batch statistics untrained."""

    params: PyTree
    rest: PyTree
    graph: Any = eqx.field(static=True)


def split_modules(theta: PyTree) -> PyTree:
    def split(node: Any) -> Any:
        if not is_nnx(node):
            return node
        graph, params, rest = _nnx().split(node, _nnx().Param, ...)
        return SplitModule(params, rest, graph)

    return jax.tree.map(split, theta, is_leaf=is_nnx)


def merge_modules(theta: PyTree) -> PyTree:
    def merge(node: Any) -> Any:
        if not isinstance(node, SplitModule):
            return node
        return _nnx().merge(node.graph, node.params, node.rest, copy=True)

    return jax.tree.map(merge, theta, is_leaf=lambda node: isinstance(node, SplitModule))


def is_network(node: Any) -> bool:
    linen = isinstance(node, Mapping) and "params" in node and "batch_stats" in node
    return linen or isinstance(node, eqx.Module | eqx.nn.State)


def weights(network: PyTree) -> PyTree:
    """An Equinox filter that picks a network's weights, and leaves its running state."""
    if isinstance(network, SplitModule):
        return SplitModule(True, False, network.graph)
    if isinstance(network, eqx.nn.State | eqx.nn.StateIndex):
        return False
    if isinstance(network, Mapping):
        return type(network)({name: name == "params" for name in network})  # pyright: ignore
    return jax.tree.map(
        lambda node: weights(node) if is_network(node) else eqx.is_inexact_array(node),
        network,
        is_leaf=lambda node: node is not network and is_network(node),
    )


def nnx_filter(module: SplitModule, wanted: Any) -> list[bool]:
    """Which of the module's weights an NNX filter picks."""
    predicate = _nnx().filterlib.to_predicate(wanted)
    return [predicate(path, value) for path, value in _nnx().to_flat_state(module.params)]


def rng_counts(theta: PyTree) -> list[Any]:
    """The counters of the random streams that NNX modules own. Drawing replaces a counter."""
    modules = [node for node in jax.tree.leaves(theta, is_leaf=is_nnx) if is_nnx(node)]
    return jax.tree.leaves([_nnx().state(module, _nnx().RngCount) for module in modules])
