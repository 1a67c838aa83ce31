"""All that a Python function can be seen to depend on: its code, and the values that it reaches.

The walk follows closures, defaults, the globals that the code names, and the state of objects, as
`pickle` would take it. It goes into the user's own modules and classes. An installed library
counts by its name and version. Each value is recorded under the path that leads to it.
"""

import collections
import contextlib
import hashlib
import pathlib
import site
import sys
import sysconfig
import types
from collections.abc import Container, Iterator
from typing import Any

import jax
import numpy as np

Path = tuple[str, ...]
# A sequence has an entry under this name, with its length.
LENGTH = "#"

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
# A longer sequence of plain values gets one entry for all of them.
_LONGEST_LISTED = 32
_LIBRARIES = tuple(
    str(pathlib.Path(folder).resolve())
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)
# Bookkeeping in a class or a module, which says nothing of what it computes.
_UNREAD = frozenset(
    [
        "__builtins__",
        "__cached__",
        "__dict__",
        "__doc__",
        "__file__",
        "__firstlineno__",
        "__loader__",
        "__module__",
        "__name__",
        "__path__",
        "__slotnames__",
        "__spec__",
        "__warningregistry__",
        "__weakref__",
        "_abc_impl",
    ]
)


def digest(*parts: Any) -> bytes:
    """Of plain values, or containers of them."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=20).digest()


def _library(module_name: str | None) -> str | None:
    """The name and version of the installed package that holds this module, if one does."""
    package = sys.modules.get((module_name or "").partition(".")[0])
    if package is None or package.__name__ == "__main__":
        return None
    file = vars(package).get("__file__")
    is_installed = file is not None and str(pathlib.Path(file).resolve()).startswith(_LIBRARIES)
    if is_installed or package.__name__ in {"rankjax", *sys.stdlib_module_names} - {"test"}:
        # rankjax's own version is left out, so that a cache outlives an upgrade.
        version = vars(package).get("__version__") if package.__name__ != "rankjax" else None
        return f"{module_name} {version}"
    return None


def _code(code: types.CodeType) -> tuple[bytes, set[str]]:
    """Its digest, which leaves out the file and the lines; and the names that it uses."""
    names = set(code.co_names)
    constants = []
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            constant, inner = _code(constant)
            names |= inner
        constants.append(
            sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
        )
    return digest(code.co_code, code.co_names, code.co_varnames, constants), names


def _function(fn: types.FunctionType) -> tuple[Any, dict[str, Any]]:
    parts: dict[str, Any] = {"defaults": (fn.__defaults__, fn.__kwdefaults__), "vars": vars(fn)}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a cell may be empty
            parts[f"cell {name}"] = cell.cell_contents
    if library := _library(fn.__globals__.get("__name__")):
        # Of a library's state, only a function that it wraps is the user's.
        return (library, fn.__qualname__), parts if "<locals>" in fn.__code__.co_qualname else {}
    code, names = _code(fn.__code__)
    for name in sorted(names):
        if name in fn.__globals__:
            parts[name] = fn.__globals__[name]
        elif name in sys.modules and not _library(name):  # imported inside the function
            parts[name] = sys.modules[name]
    return code, parts


def _members(owner: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if name not in _UNREAD}


def _object(value: Any) -> tuple[Any, dict[str, Any]]:
    parts = {"type": type(value)}
    if isinstance(value, property):
        return None, parts | {"getter": value.fget}
    if (wrapped := getattr(value, "__wrapped__", None)) is not None:
        return None, parts | {"wrapped": wrapped}
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # a lock, an open file or a connection has no state that can be read
        return None, parts
    if isinstance(reduced, str):
        return reduced, parts
    state = [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]
    return None, parts | {"state": state}


def _opened(value: Any) -> tuple[Any, dict[str, Any]]:
    """What stands for the value itself, and the values that it leads to."""
    if type(value) in _PLAIN:
        return value, {}
    if type(value) in (list, tuple, collections.deque):
        if len(value) > _LONGEST_LISTED and all(type(x) in _PLAIN for x in value):
            return "sequence", {LENGTH: digest(list(value))}
        return "sequence", {LENGTH: len(value), **{str(i): x for i, x in enumerate(value)}}
    if type(value) in (set, frozenset):
        return sorted(digest(*fingerprint(x).values()) for x in value), {}
    if type(value) is dict:
        return "dict", {digest(*fingerprint(key).values()).hex(): x for key, x in value.items()}
    if isinstance(value, np.ndarray | np.generic | jax.Array) and isinstance(value.dtype, np.dtype):
        array = np.asarray(value)
        if array.dtype.hasobject:
            return array.shape, {"cells": array.ravel().tolist()}
        return (str(array.dtype), array.shape, hashlib.blake2b(array.tobytes()).digest()), {}
    if isinstance(value, types.FunctionType):
        return _function(value)
    if isinstance(value, types.MethodType):
        return "method", {"function": value.__func__, "self": value.__self__}
    if isinstance(value, types.ModuleType):
        library = _library(value.__name__)
        return library, {} if library else _members(value)
    if isinstance(value, type):
        library = _library(value.__module__)
        return (library, value.__qualname__), {} if library else _members(value) | {
            "bases": value.__bases__
        }
    return _object(value)


def fingerprint(root: Any, skipped: Container[Path] = ()) -> dict[Path, bytes]:
    """A digest for each path from the root, but for those that are skipped and all below them."""
    entries: dict[Path, bytes] = {}
    # Each is kept, so that its `id` stays its own.
    seen: dict[int, Any] = {}
    waiting: collections.deque[tuple[Path, Any]] = collections.deque([((), root)])
    while waiting:
        path, value = waiting.popleft()
        if path in skipped:
            continue
        if id(value) in seen:
            entries[path] = digest("as at", seen[id(value)][0])
            continue
        own, parts = _opened(value)
        if parts and type(value) is not tuple:
            seen[id(value)] = path, value
        entries[path] = digest(own)
        waiting.extend(((*path, name), part) for name, part in parts.items())
    return entries
