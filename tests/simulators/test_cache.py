import functools
import importlib
import os
import pathlib
import shutil
import sqlite3
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rankjax as rj
from rankjax._simulators.fingerprint import digest, fingerprint
from rankjax._simulators.store import FILE_NAME, open_store
from tests.common import BOUNDS, DATA, TRUTH, numpy_normal, quick_test

CALLS = []
CONFIG = types.SimpleNamespace(offset=0.0)


def counted(rng, theta, n, factor=1.0):
    CALLS.append(n)
    # The changes below are invisible in the first simulation.
    return numpy_normal(rng, theta, n) + factor * CONFIG.offset * (len(CALLS) > 1)


def variables(fn, folder, **options):
    CALLS.clear()
    test = quick_test(simulate=rj.from_numpy(fn, cache=folder, **options), m=20)
    return np.asarray(test.reference_variables(TRUTH))


@pytest.mark.parametrize("seeded", [True, False])
def test_a_repeated_run_is_served_from_the_cache(seeded, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        first = variables(counted, tmp_path, seeded=seeded, executor=pool)
    assert len(CALLS) == 20
    np.testing.assert_array_equal(variables(counted, tmp_path, seeded=seeded), first)
    assert len(CALLS) == 1
    assert np.array_equal(variables(counted, None, seeded=seeded), first) == seeded


def test_a_changed_simulator_is_never_served_old_output(tmp_path, monkeypatch):
    first = variables(counted, tmp_path)
    monkeypatch.setattr(CONFIG, "offset", 1.0)
    second = variables(counted, tmp_path)
    assert not np.array_equal(first, second)
    for factor in (2.0, 3.0):
        variables(functools.partial(counted, factor=factor), tmp_path)
        assert len(CALLS) == 20


def test_a_change_between_two_calls_of_one_test_is_seen(tmp_path, monkeypatch):
    test = quick_test(simulate=rj.from_numpy(counted, cache=tmp_path), m=20)
    first = test.reference_variables(TRUTH)
    monkeypatch.setattr(CONFIG, "offset", 5.0)
    assert not np.array_equal(test.reference_variables(TRUTH), first)


def test_a_changed_file_is_seen_by_the_first_simulation(tmp_path):
    path = tmp_path / "offset.txt"

    def reads(rng, theta, n):
        return numpy_normal(rng, theta, n) + float(path.read_text(encoding="utf-8"))

    results = []
    for text in "01":
        path.write_text(text, encoding="utf-8")
        results.append(variables(reads, tmp_path))
    assert np.all(results[0][1:] != results[1][1:])


def test_a_module_that_the_simulator_imports_is_seen(tmp_path, monkeypatch):
    def simulate(rng, theta, n):
        import cached_helper

        return numpy_normal(rng, theta, n) + cached_helper.OFFSET

    monkeypatch.syspath_prepend(tmp_path)
    means = []
    for offset in (0, 100):
        (tmp_path / "cached_helper.py").write_text(f"OFFSET = {offset}", encoding="utf-8")
        importlib.invalidate_caches()
        means.append(variables(simulate, tmp_path, seeded=False)[1:].mean())
        del sys.modules["cached_helper"]
    assert means[0] < 5 and means[1] > 95


def test_a_written_cell_does_not_hide_its_neighbour(tmp_path):
    def make(offset):
        settings = np.array([np.nan, offset])

        def simulate(rng, theta, n):
            settings[0] = theta["loc"]
            return rng.normal(settings.sum(), 1, n)

        return simulate

    first, again, changed = (variables(make(x), tmp_path, seeded=False) for x in (0, 0, 100))
    np.testing.assert_array_equal(first, again)
    assert changed[1:].min() > 95


class Node:
    def __init__(self, weight, wraps=None):
        self.weight = weight
        self.neighbours = set()
        if wraps:
            functools.update_wrapper(self, wraps)


def ring(weight):
    nodes = [Node(x) for x in (weight, 5, 6)]
    for node in nodes:
        node.neighbours = set(nodes) - {node}
    return {nodes[1]: "start"}


@pytest.mark.parametrize(
    "make",
    [
        ring,
        lambda x: Node(x, wraps=counted),
        lambda x: types.MappingProxyType({"a": x}),
        lambda x: np.ma.array([1.0, 2.0], mask=[x, 0]),
        lambda x: dict.fromkeys("ab" if x else "ba"),
        lambda x: {"a", "b", x},
    ],
    ids=["cycle", "wrapper", "proxy", "mask", "order", "set"],
)
def test_a_fingerprint_follows_the_value(make):
    assert fingerprint(make(0)) == fingerprint(make(0)) != fingerprint(make(1))


def test_frames_labels_and_failures_are_stored(tmp_path):
    def simulate(rng, theta, n):
        CALLS.append(n)
        colours = np.where(rng.random(n) < theta["p"], "red", "grün")
        return None if rng.random() < 0.2 else {"colour": colours, "x": rng.normal(size=n)}

    data = {"x": DATA, "colour": ["red", "grün"] * 25}
    results = []
    for folder in (None, tmp_path, tmp_path):
        CALLS.clear()
        simulator = rj.from_numpy(simulate, cache=folder)
        test = rj.RankTest(simulator, data, {"p": (0, 1)}, key=0, statistic=rj.MMD(), m=20)
        results.append(test.reference_variables({"p": 0.5}))
        np.testing.assert_array_equal(results[-1], results[0])
    assert len(CALLS) == 1 and np.isnan(results[0]).any()


SCRIPT = f"""
import os, sys
import numpy as np
import rankjax as rj

calls = []

def simulate(rng, theta, n):
    calls.append(n)
    if len(calls) == int(os.environ["KILL_AT"]):
        os._exit(9)
    return rng.normal(theta["loc"], theta["scale"], n)

simulator = rj.from_numpy(simulate, cache=sys.argv[1])
result = rj.infer(simulator, {DATA.tolist()}, {BOUNDS}, key=0, budget=300, iid=True)
print(len(calls), result.simulations, *result.intervals["loc"])
"""


@pytest.mark.slow
def test_a_killed_run_goes_on_and_two_processes_share_a_folder(tmp_path):
    def start(kill_at):
        command = [sys.executable, "-c", SCRIPT, str(tmp_path)]
        environment = os.environ | {"KILL_AT": str(kill_at)}
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    with start(150) as one, start(150) as other:
        # One may finish on what the other has stored.
        assert {one.wait(), other.wait()} <= {0, 9}
    with start(0) as resumed:
        calls, simulations, *ends = map(float, resumed.communicate()[0].split())
    assert calls <= simulations - 148
    whole = rj.infer(rj.from_numpy(numpy_normal), DATA, BOUNDS, key=0, budget=300, iid=True)
    assert ends == pytest.approx(list(whole.intervals["loc"]), abs=1e-3)


def test_only_a_librarys_stored_hash_is_left_out_of_a_fingerprint():
    first, second, other = (
        fingerprint(types.SimpleNamespace(_hash=stored, rate=rate))
        for stored, rate in [(1, 1), (2, 1), (1, 2)]
    )
    assert first == second != other
    assert fingerprint({"_git_hash": 1}) != fingerprint({"_git_hash": 2})
    assert fingerprint(Settings(1)) != fingerprint(Settings(2))


class Settings:
    def __init__(self, value):
        self._git_hash = value


def test_a_tensor_counts_by_its_values():
    torch = pytest.importorskip("torch")
    first, second, other = (fingerprint(torch.arange(100.0) * x) for x in (1, 1, 2))
    assert first == second != other


def test_format_1_opens_whole(tmp_path):
    shutil.copy(pathlib.Path(__file__).with_name("format-1.sqlite"), tmp_path / FILE_NAME)
    identity = digest(sorted(fingerprint({"rate": [1.5, "a"], "x": np.arange(3.0)}).items()))
    with open_store(tmp_path) as store:
        array, named, failed = (store.get(digest(identity, label)) for label in "012")
    assert array.used_rng and array.output.table.columns[0].values.tolist() == [0.5, 1.5]
    assert named.output.is_dict and named.output.table["colour"].labels == ("grün", "red")
    assert named.output.table["count"].values.tolist() == [3, 4]
    assert failed.output is None


def test_a_folder_that_cannot_be_used_is_refused_at_once(tmp_path):
    rj.from_numpy(counted, cache=tmp_path)
    link = sqlite3.connect(tmp_path / FILE_NAME)
    link.execute("PRAGMA user_version = 2")
    link.close()
    with pytest.raises(ValueError, match="Upgrade rankjax"):
        rj.from_numpy(counted, cache=tmp_path)
    with pytest.raises(TypeError, match="folder"):
        rj.from_numpy(counted, cache=True)
