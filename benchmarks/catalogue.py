"""Every benchmark problem, by name."""

import functools

from .awkward_problems import AWKWARD
from .problems import PROBLEMS
from .structured_problems import STRUCTURED


@functools.cache
def named(name):
    return (PROBLEMS | AWKWARD).get(name) or STRUCTURED[name][0]()
