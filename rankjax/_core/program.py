"""A user's function, traced once into a value that no longer depends on Python state.

JAX caches compiled code by the function object. That gives stale answers when a global changes,
and compiles again for each new `lambda`. A `Program` holds the arrays that the function captured
as data, and compares by what it computes, so neither can happen.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, subjaxprs
from jaxtyping import Array, PyTree

from .arrays import usual_promotion
from .devices import hold, into_mesh, no_mesh
from .trees import shapes_of, take_apart

# Derivative rules are new closures in every trace. `derivative_rules` compares what they compute.
_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}


class Code:
    """A jaxpr that equals any other with the same operations, shapes and literal numbers."""

    def __init__(self, jaxpr: Any, references: tuple[bool, ...]) -> None:
        self.jaxpr = jaxpr
        # Which constants are `jax.Ref`s.
        self.references = references
        self._description = _describe_jaxpr(jaxpr)
        self._hash = hash(self._description)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self._description == other._description

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def rules(self) -> Hashable:
        """What its `custom_jvp` and `custom_vjp` rules compute."""
        custom = (x for x in self.equations() if _DERIVATIVE_RULES & x.params.keys())
        return frozenset(enumerate(_describe_rule(self.jaxpr, x) for x in custom))

    def equations(self) -> Iterator[Any]:
        """Those inside loops and calls too."""
        pending = [self.jaxpr]
        while pending:
            jaxpr = pending.pop()
            pending.extend(subjaxprs(jaxpr))
            yield from jaxpr.eqns


class Program(eqx.Module):
    """Call it as the function was called when it was traced. It returns one array."""

    constants: list[Array]
    code: Code = eqx.field(static=True)

    @classmethod
    def trace(cls, fn: Callable[..., Array], *args: PyTree) -> "Program":
        """Arrays in `args`, or their shapes, become the inputs. Other leaves are built in."""
        arrays, signature = take_apart(shapes_of(args))
        with no_mesh(), usual_promotion(), _full_precision():
            jaxpr = jax.make_jaxpr(lambda *arrays: fn(*signature.rebuild(arrays)))(*arrays)
        references = tuple(isinstance(constant, jax.Ref) for constant in jaxpr.consts)
        constants = [
            hold(constant[...] if is_reference else constant)
            for constant, is_reference in zip(jaxpr.consts, references, strict=True)
        ]
        return cls(constants, Code(_without_constants(jaxpr), references))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.code.jaxpr.outvars[0].aval.shape

    def evaluate(self, jaxpr: Any, *arrays: Array) -> list[Array]:
        """Runs the program's jaxpr, or a part of it. Each run gets its own copy of a `jax.Ref`."""
        inputs: list[Any] = into_mesh([*self.constants, *arrays])
        for index in np.flatnonzero(self.code.references):
            inputs[index] = jax.new_ref(inputs[index])
        return jax.core.eval_jaxpr(jaxpr, [], *inputs)

    def __call__(self, *args: PyTree) -> Array:
        return self.evaluate(self.code.jaxpr, *take_apart(args)[0])[0]


def trace_in_jax(name: str, fn: Callable[..., Any], *args: PyTree) -> Program:
    """For a function that must be written in JAX, which errors call by `name`."""
    try:
        return Program.trace(lambda *args: jnp.asarray(fn(*args), float), *args)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"JAX cannot trace {name}: write it with `jax.numpy`, also for a `from_numpy` "
            f"simulator. JAX said: {str(error).splitlines()[0]}"
        ) from None


def derivative_rules(tree: PyTree) -> tuple[Hashable, ...]:
    """Pass this to compiled code that differentiates the programs in the tree.

    Equal programs may have different custom derivatives. Only such code pays to trace those.
    """
    leaves = jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, Program))
    return tuple(leaf.code.rules for leaf in leaves if isinstance(leaf, Program))


def with_variables(jaxpr: Any, inputs: list[Any], equations: list[Any], outputs: list[Any]) -> Any:
    """A jaxpr made of another one's parts."""
    unnamed = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    return Jaxpr([], inputs, outputs, equations, jaxpr.effects, unnamed)


def _without_constants(jaxpr: Any) -> Any:
    """The jaxpr with its constants as its first inputs."""
    return with_variables(jaxpr, [*jaxpr.constvars, *jaxpr.invars], jaxpr.eqns, jaxpr.outvars)


def _full_precision() -> contextlib.AbstractContextManager:
    """A GPU would round theta to TF32 in `X @ theta`. A precision that the user set is kept."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def _describe_jaxpr(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def variable(var: Any) -> Hashable:
        if isinstance(var, Literal):
            return var.aval, _describe_array(var.val)
        return numbers.setdefault(var, len(numbers))

    inputs = tuple((variable(var), var.aval) for var in [*jaxpr.constvars, *jaxpr.invars])
    equations = tuple(
        (
            equation.primitive,
            tuple(map(variable, [*equation.invars, *equation.outvars])),
            _describe({k: v for k, v in equation.params.items() if k not in _DERIVATIVE_RULES}),
        )
        for equation in jaxpr.eqns
    )
    return inputs, equations, tuple(map(variable, jaxpr.outvars))


def _describe_rule(jaxpr: Any, equation: Any) -> Hashable:
    inputs = list(dict.fromkeys(x for x in equation.invars if not isinstance(x, Literal)))
    outputs = [x for x in equation.outvars if jnp.issubdtype(x.aval.dtype, jnp.inexact)]
    alone = with_variables(jaxpr, inputs, [equation], outputs)

    def pullback(*args: Array) -> Any:
        values, backwards = jax.vjp(functools.partial(jax.core.eval_jaxpr, alone, []), *args)
        return backwards(values)

    shapes = (
        jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype, weak_type=x.aval.weak_type) for x in inputs
    )
    try:
        with no_mesh(), usual_promotion():
            return _describe(jax.make_jaxpr(pullback)(*shapes))
    except Exception:  # some rules exist to forbid a derivative
        return None


def _describe(value: Any) -> Hashable:
    """Equal only for equal values. Whatever is unknown counts as itself, and so errs to compile."""
    if isinstance(value, Jaxpr):
        return _describe_jaxpr(value), tuple(map(_describe_array, value.consts))
    if isinstance(value, dict):
        return tuple((name, _describe(part)) for name, part in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_describe, value))
    if isinstance(value, np.ndarray | jax.Array):
        return _describe_array(value)
    return type(value), value


def _describe_array(value: Any) -> Hashable:
    if isinstance(value, jax.core.Tracer | jax.Ref):
        return id(value)
    if jnp.issubdtype(jnp.result_type(value), jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            value = jax.random.key_data(value)
    array = np.asarray(value)
    return array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()
