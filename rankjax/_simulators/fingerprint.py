"""All that a Python function can be seen to depend on: its code, and the values that it reaches.

The walk follows closures, defaults, the globals that the code names, and the state of objects, as
`pickle` would take it. It goes into the user's own modules and classes. An installed library
counts by its name, its version and the source of the module that is named. Each value is
recorded under the path that leads to it.
"""

import collections
import contextlib
import dis
import functools
import hashlib
import importlib.util
import pathlib
import site
import sys
import sysconfig
import types
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

Path = tuple[str, ...]
# A sequence has an entry under this name, with its length.
LENGTH = "#"

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
# A longer array, or sequence of plain values, gets one entry for all of them. In a shorter one, a
# cell that the simulator writes to does not hide the others.
_LONGEST_LISTED = 64
# A set's members are put in order by what lies within so many steps of each.
_ORDERING_DEPTH = 5
_LIBRARIES = tuple(
    str(pathlib.Path(folder).resolve())
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)
# rankjax's own version is left out, so that a cache outlives an upgrade. Users' own modules are
# often called `test`.
_KNOWN_BY_NAME = frozenset({"rankjax", *sys.stdlib_module_names} - {"test"})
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


class Import(NamedTuple):
    name: str
    wanted: tuple[str, ...]
    level: int


def digest(*parts: Any) -> bytes:
    """Of plain values, or containers of them."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=20).digest()


@functools.lru_cache(1024)
def _source(file: str | None) -> bytes | None:
    path = pathlib.Path(file or "")
    return digest(path.read_bytes()) if path.suffix == ".py" and path.is_file() else None


def _is_installed(file: str | None) -> bool:
    return file is not None and str(pathlib.Path(file).resolve()).startswith(_LIBRARIES)


def _library(module_name: str | None) -> str | None:
    """What stands for this module, if an installed package holds it."""
    package = sys.modules.get((module_name or "").partition(".")[0])
    if package is None or package.__name__ == "__main__":
        return None
    if package.__name__ in _KNOWN_BY_NAME:
        return module_name
    if not _is_installed(vars(package).get("__file__")):
        return None
    module = sys.modules.get(module_name or "", package)
    return (
        f"{module_name} {vars(package).get('__version__')} {_source(vars(module).get('__file__'))}"
    )


@functools.lru_cache(1024)
def _code(code: types.CodeType) -> tuple[bytes, frozenset[str], tuple[Import, ...]]:
    """Its digest, which leaves out the file and the lines; the names that it uses; its imports."""
    names = set(code.co_names)
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # An import comes after its level and its list of names.
    imports = [
        Import(step.argval, steps[i - 1].argval, steps[i - 2].argval)
        for i, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]
    constants = []
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            constant, inner_names, inner_imports = _code(constant)
            names |= inner_names
            imports += inner_imports
        constants.append(
            sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
        )
    own = digest(code.co_code, code.co_names, code.co_varnames, constants)
    return own, frozenset(names), tuple(imports)


def _imported(statement: Import, namespace: dict[str, Any]) -> Any:
    """The user's own module is imported now: one that appeared in a call would pass for scratch."""
    name, wanted, level = statement
    package = name.partition(".")[0]
    if not level and package != "__main__":
        spec = importlib.util.find_spec(package)
        if package in _KNOWN_BY_NAME or spec is None:
            return name
        if _is_installed(spec.origin):
            return name, _source(spec.origin)
    return __import__(name, namespace, None, wanted, level)


def _function(fn: types.FunctionType) -> tuple[Any, dict[str, Any]]:
    parts: dict[str, Any] = {"defaults": (fn.__defaults__, fn.__kwdefaults__), "vars": vars(fn)}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a cell may be empty
            parts[f"cell {name}"] = cell.cell_contents
    if library := _library(fn.__globals__.get("__name__")):
        # Of a library's state, only a function that it wraps is the user's.
        return (library, fn.__qualname__), parts if "<locals>" in fn.__code__.co_qualname else {}
    code, names, imports = _code(fn.__code__)
    parts |= {name: fn.__globals__[name] for name in sorted(names) if name in fn.__globals__}
    for index, statement in enumerate(imports):
        with contextlib.suppress(ImportError):  # it may be optional, or for workers only
            parts[f"import {index}"] = _imported(statement, fn.__globals__)
    return code, parts


def _members(owner: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if name not in _UNREAD}


def _object(value: Any) -> tuple[Any, dict[str, Any]]:
    parts = {"type": type(value)}
    if isinstance(value, property):
        return None, parts | {"getter": value.fget}
    if (wrapped := getattr(value, "__wrapped__", None)) is not None:
        state = None if _library(type(value).__module__) else getattr(value, "__dict__", None)
        return None, parts | {"wrapped": wrapped, "state": state}
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # a lock, an open file or a connection has no state that can be read
        return None, parts
    if isinstance(reduced, str):
        return reduced, parts
    state = [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]
    if _library(type(value).__module__):
        state = [_without_hashes(part) for part in state]
    return None, parts | {"state": state}


def _outline(value: Any, depth: int = _ORDERING_DEPTH) -> Any:
    """It stops at sets, through which objects may lead back to each other."""
    if depth == 0 or isinstance(value, set | frozenset | type):
        return None
    own, parts = _opened(value)
    return own, [_outline(part, depth - 1) for part in parts.values()]


def _without_hashes(state: Any) -> Any:
    """A library's object may keep its own `hash()`, which differs from one process to the next."""
    if type(state) is not dict:
        return state
    return {
        name: value
        for name, value in state.items()
        if not (type(value) is int and str(name).startswith("_") and str(name).endswith("hash"))
    }


def _mapping(items: list[tuple[Any, Any]]) -> dict[str, Any]:
    parts = {}
    for index, (key, value) in enumerate(items):
        if type(key) in _PLAIN:
            parts[f"at {key!r}"] = value
        else:
            parts |= {f"key {index}": key, f"value {index}": value}
    return parts | {"order": digest(list(parts))}


def _array(value: Any) -> tuple[Any, dict[str, Any]]:
    array = np.asarray(value)
    parts = {"mask": np.ma.getmaskarray(value)} if np.ma.isMaskedArray(value) else {}
    own = (str(array.dtype), array.shape)
    if array.dtype.hasobject or (np.can_cast(array.dtype, float) and array.size <= _LONGEST_LISTED):
        return own, parts | {"cells": tuple(array.ravel().tolist())}
    return (*own, hashlib.blake2b(array.tobytes()).digest()), parts


def _tensor(value: Any, torch: Any) -> Any:
    """PyTorch's own pickle holds an address, which changes from run to run."""
    cells = value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    return str(value.dtype), tuple(value.shape), hashlib.blake2b(cells).digest()


def _opened(value: Any) -> tuple[Any, dict[str, Any]]:
    """What stands for the value itself, and the values that it leads to."""
    if type(value) in _PLAIN:
        return value, {}
    if type(value) in (list, tuple, collections.deque):
        if len(value) > _LONGEST_LISTED and all(type(x) in _PLAIN for x in value):
            return "sequence", {LENGTH: digest(list(value))}
        return "sequence", {LENGTH: len(value), **{str(i): x for i, x in enumerate(value)}}
    if type(value) in (set, frozenset):
        return "set", {"members": tuple(sorted(value, key=lambda x: digest(_outline(x))))}
    if type(value) in (dict, types.MappingProxyType):
        return "dict", _mapping(list(value.items()))
    if isinstance(value, np.ndarray | np.generic | jax.Array) and isinstance(value.dtype, np.dtype):
        return _array(value)
    if (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor):
        return _tensor(value, torch), {}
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
