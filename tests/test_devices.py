"""Several devices, and several processes over loopback, give what one device gives."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests import sharded

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def launch(devices, *args):
    """Yields a function that waits for the process's answers."""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "tests.sharded", *map(str, args)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield lambda: json.loads(process.communicate(timeout=300)[0].splitlines()[-1])
        finally:
            process.kill()


def assert_same_ranks(answers, devices):
    expected, found = sharded.ranks(), answers()
    assert found.pop("devices") == devices
    assert found.pop("interval") == pytest.approx(expected["interval"], abs=0.03)
    for name, ranks in found.items():
        assert np.abs(np.subtract(ranks, expected[name])).max() <= 1  # near-ties


def test_three_devices():
    with launch(3, "ranks") as answers:
        assert_same_ranks(answers, 3)


def test_two_processes():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with launch(2, "ranks", port, 0) as first, launch(2, "ranks", port, 1) as second:
        assert_same_ranks(first, 4)
        assert_same_ranks(second, 4)


def test_the_other_verbs_on_two_devices():
    with launch(2, "verbs") as answers:
        expected = sharded.verbs() | {"devices": 2}
        assert answers() == pytest.approx(expected, abs=0.02)


def test_work_runs_where_the_user_put_it():
    with launch(2, "placements") as answers:
        found = answers()
    del found["devices"]
    plain = found.pop("plain")
    for name, answer in found.items():
        assert answer["ranks"] == plain["ranks"] == [plain["ranks"][0]] * 3, name
        assert answer["ends"] == pytest.approx(plain["ends"], abs=0.02), name
        assert answer["on"] == [[0, 1] if name in ("sharded", "mesh") else [1]] * 2, name
