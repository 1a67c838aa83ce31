"""Progress bars and optional packages."""

import collections
import contextlib
import contextvars
import importlib
import sys
import time
from collections.abc import Iterator
from types import ModuleType
from typing import Any

# Runs shorter than this show nothing.
_QUIET_SECONDS = 3
# With no bar to show it, a run that will take longer than this says so.
_LONG_SECONDS = 60
# The pace is the best of so many counts, since one that includes a compilation would mislead.
_PACED_COUNTS = 3
# So would a count below this share of the largest, which is mostly overhead.
_PACED_SHARE = 1 / 16


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def progress(description: str, total: int | None = None, **options: Any) -> Any:
    """A bar for long runs in a terminal or a notebook. It clears itself."""
    from tqdm import tqdm

    options |= {"delay": _QUIET_SECONDS, "leave": False, "disable": not _is_watched()}
    return tqdm(desc=description, total=total, **options)


class Meter:
    """Counts one run's simulations against an estimate of their total, to show the time left."""

    def __init__(self, bar: Any = None, most: float = float("inf")) -> None:
        self._bar = bar
        self._most = most
        self._done = 0
        self._largest = 0
        self._total = 0.0
        self._began = self._last = time.monotonic()
        self._paces: collections.deque[float] = collections.deque(maxlen=_PACED_COUNTS)
        self._is_silent = bar is None or _is_watched() or sys.stderr is None

    def expect(self, simulations: float, *, at_least: bool = False) -> None:
        """So many are still to come."""
        total = min(self._done + simulations, self._most)
        self._total = max(total, self._total) if at_least else total

    def count(self, simulations: int) -> None:
        now = time.monotonic()
        self._largest = max(self._largest, simulations)
        if simulations >= _PACED_SHARE * self._largest:
            self._paces.append((now - self._last) / simulations)
        self._last = now
        self._done += simulations
        self._total = max(self._total, self._done)
        if self._bar is not None:
            self._bar.total = round(self._total)
            self._bar.update(simulations)
        seconds = now - self._began + (self._total - self._done) * min(self._paces)
        is_known = len(self._paces) == _PACED_COUNTS and now - self._began > _QUIET_SECONDS
        if seconds > _LONG_SECONDS and is_known and not self._is_silent:
            self._is_silent = True
            print(
                f"rankjax: this run will take over a minute: perhaps {seconds / 60:.1f} minutes, "
                f"for some {self._total:,.0f} simulations. In `infer`, a `budget` limits those.",
                file=sys.stderr,
            )


_METER: contextvars.ContextVar[Meter | None] = contextvars.ContextVar("meter", default=None)


def meter() -> Meter:
    """That of the run in progress, or else one that shows nothing."""
    return _METER.get() or Meter()


@contextlib.contextmanager
def metered(expected: float, most: float = float("inf")) -> Iterator[None]:
    """A run of about so many simulations. Within another run, it is a part of that."""
    with contextlib.ExitStack() as stack:
        if _METER.get() is None:
            bar = stack.enter_context(progress("Simulating", unit="", unit_scale=True))
            stack.callback(_METER.reset, _METER.set(Meter(bar, most)))
        meter().expect(expected, at_least=True)
        yield


def import_extra(package: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {package}, which comes with rankjax's `{extra}` extra: "
            f'run `pip install ".[{extra}]"` in a clone, or `pip install {package}`.'
        ) from error
