"""Several devices, and several processes over loopback, give the ranks that one device gives."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.sharded import answers

pytestmark = pytest.mark.slow


def launch(devices, *args):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "tests.sharded", *map(str, args)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def assert_agree(processes, devices):
    try:
        expected = answers()
        for process in processes:
            found = json.loads(process.communicate(timeout=240)[0].splitlines()[-1])
            assert found.pop("devices") == devices
            assert found.pop("interval") == pytest.approx(expected["interval"], abs=0.03)
            for name, ranks in found.items():
                assert np.abs(np.subtract(ranks, expected[name])).max() <= 1  # near-ties
    finally:
        for process in processes:
            process.kill()


def test_three_devices():
    assert_agree([launch(3)], 3)


def test_two_processes():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    assert_agree([launch(2, port, index) for index in range(2)], 4)
