"""A stochastic epidemic in NumPy, on real data, with a small budget and a cache."""

import multiprocessing
import pathlib
import tempfile
import time

import numpy as np

import rankjax as rj

from .real_data import IN_BED
from .report import table

BOUNDS = {"beta": (0.1, 10), "gamma": (0.05, 5)}
BUDGET = 2000
KEYS = 10
BOYS = 763
FIRST_CASES = 3


def gillespie(rng, theta, n):
    """The number who are ill at the end of each day."""
    well, ill, now = BOYS - FIRST_CASES, FIRST_CASES, 0.0
    counts = np.zeros(n)
    while ill and now < n:
        infection = theta["beta"] * well * ill / BOYS
        total = infection + theta["gamma"] * ill
        later = now + rng.exponential(1 / total)
        counts[int(now) : int(later)] = ill
        now = later
        is_infection = rng.random() * total < infection
        well -= is_infection
        ill += 1 if is_infection else -1
    return counts


def analyse(simulate, key):
    derived = {"R0": lambda theta: theta["beta"] / theta["gamma"]}
    return rj.infer(simulate, IN_BED, BOUNDS, key=key, derived=derived, budget=BUDGET)


def key_row(key):
    result = analyse(rj.from_numpy(gillespie), key)
    _, *cells = result._table()[-1]
    return key, *cells, result.simulations


def analyse_with_cache(folder):
    """Each finished simulation adds a byte to a file."""

    def counted(rng, theta, n):
        counts = gillespie(rng, theta, n)
        with open(f"{folder}/calls", "ab") as file:
            file.write(b".")
        return counts

    return analyse(rj.from_numpy(counted, cache=f"{folder}/cache"), 0)


def resumed_row():
    whole = analyse(rj.from_numpy(gillespie), 0)
    with tempfile.TemporaryDirectory() as folder:
        calls = pathlib.Path(folder) / "calls"
        calls.touch()
        child = multiprocessing.get_context("spawn").Process(
            target=analyse_with_cache, args=(folder,)
        )
        child.start()
        while child.is_alive() and calls.stat().st_size < whole.simulations / 2:
            time.sleep(0.005)
        child.kill()
        child.join()
        before = calls.stat().st_size
        resumed = analyse_with_cache(folder)
        after = calls.stat().st_size - before
    return whole.simulations, before, after, str(resumed.intervals == whole.intervals)


if __name__ == "__main__":
    header = ["Key", "R0", "Low", "High", "Simulations"]
    table(f"Influenza, budget {BUDGET:,}", header, map(key_row, range(KEYS)))
    header = ["One whole run", "Before the kill", "After it", "Same intervals"]
    table("Simulations, when killed and resumed", header, [resumed_row()])
