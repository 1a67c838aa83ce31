"""What a kernel is, and the ways to combine kernels."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from .._core.arrays import float_dtype
from .._core.program import Program, trace_in_jax
from ._shortcuts import Shortcut

Rows = Float[Array, "n *row"]
# Rows as `Kernel.embed` leaves them: arrays with one entry for each row.
Points = PyTree


class Kernel(eqx.Module):
    """A positive-definite kernel on rows. A subclass needs only `pair`."""

    @abc.abstractmethod
    def pair(self, x: Points, y: Points) -> Float[Array, ""]:
        """The kernel of two embedded rows."""

    def embed(self, rows: Rows) -> Points:
        """The work that is done once for each row. By default a row becomes a vector."""
        return rows.reshape(len(rows), -1)

    def gram(self, xs: Points, ys: Points) -> Float[Array, "n l"]:
        return jax.vmap(lambda x: jax.vmap(lambda y: self.pair(x, y))(ys))(xs)

    def diagonal(self, xs: Points) -> Float[Array, " n"]:
        return jax.vmap(self.pair)(xs, xs)

    def shortcuts(self, xs: Points, ys: Points, included: Bool[Array, " l"]) -> list[Shortcut]:
        """Ways to sum each x's kernel over the included `ys` that beat pairs, quickest first."""
        return []

    def adapt(self, pilot: Rows, *, scales: bool = True) -> "Kernel":
        """This kernel, made ready for rows like these. With `scales`, they set any open scale."""
        return self

    def with_context(self, columns: int) -> "Kernel":
        """The same kernel on rows that end in so many columns of context."""
        return self

    def traced(self, row: tuple[int, ...]) -> "Kernel":
        """The same kernel on rows of this shape, with the user's functions as `Program`s."""
        own = type(self)
        if own.adapt is not Kernel.adapt or own.embed not in (Kernel.embed, Custom.embed):
            return self  # it is more than its `pair`, as the built-in ones are
        point = jax.eval_shape(lambda rows: self.embed(rows)[0], _example((1, *row)))
        return _Traced(
            trace_in_jax("the kernel", self.pair, point, point), point.shape, self.suits_landmarks
        )

    @property
    def suits_landmarks(self) -> bool:
        """Whether it is smooth, and known to be positive definite, at least on contrasts."""
        return True

    def __call__(self, x: ArrayLike, y: ArrayLike) -> Float[Array, ""]:
        return self.pair(*(take(self.embed(jnp.asarray(row, float)[None]), 0) for row in (x, y)))

    def __add__(self, other: "Kernel") -> "Sum":
        return Sum(self, other)


class Custom(Kernel):
    """Your own positive-definite function `fn(x, y)` of two rows. A scalar row has shape (1,)."""

    fn: Callable[[Array, Array], Array]

    def embed(self, rows: Rows) -> Points:
        return rows[:, None] if rows.ndim == 1 else rows

    def pair(self, x: Points, y: Points) -> Float[Array, ""]:
        return jnp.reshape(self.fn(x, y), ())

    @property
    def suits_landmarks(self) -> bool:
        return False  # nothing says that it is positive definite


class _Traced(Kernel):
    """A kernel that is only a function of two rows."""

    program: Program
    point: tuple[int, ...] = eqx.field(static=True)
    is_suited: bool = eqx.field(static=True)

    def embed(self, rows: Rows) -> Points:
        return rows.reshape(len(rows), *self.point)

    def pair(self, x: Points, y: Points) -> Float[Array, ""]:
        return self.program(x, y)

    @property
    def suits_landmarks(self) -> bool:
        return self.is_suited


def _example(shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, float_dtype())


def as_kernel(kernel: Kernel | Callable) -> Kernel:
    if isinstance(kernel, type) or not callable(kernel):
        raise TypeError(
            f"Expected a kernel such as `rj.kernels.Gaussian()`, or a function of two rows, "
            f"not {kernel!r}."
        )
    return kernel if isinstance(kernel, Kernel) else Custom(kernel)


class Sum(Kernel):
    """The sum of kernels, also written `Gaussian(0.5) + Gaussian(2.0)`."""

    terms: tuple[Kernel, ...]

    def __init__(self, *terms: Kernel | Callable) -> None:
        self.terms = tuple(as_kernel(term) for term in terms)

    def embed(self, rows: Rows) -> Points:
        return [term.embed(rows) for term in self.terms]

    def pair(self, x: Points, y: Points) -> Float[Array, ""]:
        first, *rest = (k.pair(a, b) for k, a, b in zip(self.terms, x, y, strict=True))
        return sum(rest, first)

    def gram(self, xs: Points, ys: Points) -> Float[Array, "n l"]:
        first, *rest = (k.gram(a, b) for k, a, b in zip(self.terms, xs, ys, strict=True))
        return sum(rest, first)

    def shortcuts(self, xs: Points, ys: Points, included: Bool[Array, " l"]) -> list[Shortcut]:
        each = [k.shortcuts(a, b, included) for k, a, b in zip(self.terms, xs, ys, strict=True)]
        if not all(each):
            return []
        longest = max(map(len, each))
        return [_added([own[min(i, len(own) - 1)] for own in each]) for i in range(longest)]

    def adapt(self, pilot: Rows, *, scales: bool = True) -> Kernel:
        return Sum(*(term.adapt(pilot, scales=scales) for term in self.terms))

    def with_context(self, columns: int) -> Kernel:
        return Sum(*(term.with_context(columns) for term in self.terms))

    def traced(self, row: tuple[int, ...]) -> Kernel:
        return Sum(*(term.traced(row) for term in self.terms))

    @property
    def suits_landmarks(self) -> bool:
        return all(term.suits_landmarks for term in self.terms)


def _added(shortcuts: list[Shortcut]) -> Shortcut:
    return Shortcut(
        lambda: jnp.stack([shortcut.row_sums() for shortcut in shortcuts]).sum(0),
        jnp.array([shortcut.applies for shortcut in shortcuts]).all(),
    )


class Embedded(Kernel):
    """`kernel(embedding(x), embedding(y))`, where `embedding` maps one row to an array.

    The guarantee assumes that the embedding was not trained on the data under test.
    """

    kernel: Kernel = eqx.field(converter=as_kernel)
    embedding: Callable[[Array], Array]

    def embed(self, rows: Rows) -> Points:
        return self.kernel.embed(jax.vmap(self.embedding)(rows))

    def pair(self, x: Points, y: Points) -> Float[Array, ""]:
        return self.kernel.pair(x, y)

    def gram(self, xs: Points, ys: Points) -> Float[Array, "n l"]:
        return self.kernel.gram(xs, ys)

    def shortcuts(self, xs: Points, ys: Points, included: Bool[Array, " l"]) -> list[Shortcut]:
        return self.kernel.shortcuts(xs, ys, included)

    def adapt(self, pilot: Rows, *, scales: bool = True) -> Kernel:
        kernel = self.kernel.adapt(jax.vmap(self.embedding)(pilot), scales=scales)
        return Embedded(kernel, self.embedding)

    def traced(self, row: tuple[int, ...]) -> Kernel:
        embedding = trace_in_jax("the embedding", self.embedding, _example(row))
        return Embedded(self.kernel.traced(embedding.shape), embedding)

    @property
    def suits_landmarks(self) -> bool:
        return self.kernel.suits_landmarks


def count(points: Points) -> int:
    return len(jax.tree.leaves(points)[0])


def take(points: Points, index: Array | slice | int) -> Points:
    return jax.tree.map(lambda x: x[index], points)
