"""Stored simulations, served only to the simulator that made them.

A simulator is known by its fingerprint and, if it is seeded, by the output of the first call that a
test makes of it. That call is always run, so it also notices a changed file or outside program.
What a simulator changes by running, such as a count of its calls, is no part of the fingerprint.
"""

import pathlib
import sys
from collections.abc import Callable
from typing import Any

from .fingerprint import LENGTH, Path, digest, fingerprint
from .returned import Output
from .store import Stored, open_store, packed

# Runs the calls with these indices, and reports each one's index, output and use of `rng`.
Simulate = Callable[[list[int], Callable[[int, Output | None, bool], None]], None]


class Cache:
    """One test's use of a folder. `source` is all that decides the simulator's output."""

    def __init__(self, folder: pathlib.Path, source: Any, seeded: bool) -> None:
        self._folder = folder
        self._source = source
        self._seeded = seeded
        self._identity = b""
        self._state: dict[Path, bytes] = {}
        self._scratch: set[Path] = set()

    def _forget_scratch(self) -> None:
        """Leaves out of the fingerprint what has changed since it was taken."""
        before = self._state
        after = fingerprint(self._source, self._scratch)
        changed = {path for path in before | after if before.get(path) != after.get(path)}
        self._scratch |= {path[:-1] if path[-1:] == (LENGTH,) else path for path in changed}
        self._state = fingerprint(self._source, self._scratch) if changed else after

    def _identify(self, label: str, simulate: Simulate) -> Stored:
        """Runs the first call."""
        first: list[Stored] = []
        simulate([0], lambda _, output, used_rng: first.append(Stored(output, used_rng)))
        self._forget_scratch()
        behaviour = (label, packed(*first[0])) if self._seeded else None
        self._identity = digest(sorted(self._state.items()), behaviour, sys.version_info[:2])
        return first[0]

    def run(self, labels: list[str], simulate: Simulate) -> list[Stored]:
        """The output of each call, which its label tells apart from all others."""
        with open_store(self._folder) as store:
            # A simulator reads its globals afresh, and the user may have changed one.
            if (
                state := fingerprint(self._source, self._scratch)
            ) != self._state or not self._identity:
                self._identity = b""
                self._state = state
                first = self._identify(labels[0], simulate)
                store.put(digest(self._identity, labels[0]), *first)
            names = [digest(self._identity, label) for label in labels]
            found = {name: store.get(name) for name in names}
            missing = {name: index for index, name in enumerate(names) if found[name] is None}
            if missing:
                simulate(list(missing.values()), lambda index, *x: store.put(names[index], *x))
                self._forget_scratch()
            results = [found[name] or store.get(name) for name in names]
        return [result for result in results if result is not None]
