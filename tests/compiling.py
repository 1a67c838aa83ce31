"""Compiling is most of the tests' time, so they turn LLVM's optimiser off.

Code then compiles in a third of the time, and runs about half as fast.
"""

import os

import jax

from rankjax._core import compiled

_LEVEL = "xla_backend_optimization_level"
_USUAL_LEVEL = compiled._QUICK_OPTIONS[_LEVEL]

# These are the options that the searches' own loops use.
if jax.__version_info__ < (0, 11):
    _QUICK = f"--xla_cpu_use_fusion_emitters=false --{_LEVEL}={_USUAL_LEVEL}"
    os.environ["XLA_FLAGS"] = f"{_QUICK} {os.environ.get('XLA_FLAGS', '')}"


def optimise(wanted):
    jax.config.update("jax_disable_most_optimizations", not wanted)
    compiled._QUICK_OPTIONS[_LEVEL] = _USUAL_LEVEL if wanted else 0
