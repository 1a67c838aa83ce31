"""Progress bars and optional packages."""

import importlib
import sys
from types import ModuleType
from typing import Any

# Runs shorter than this show nothing.
_QUIET_SECONDS = 3


def progress(description: str, total: int | None = None) -> Any:
    """A bar for long runs in a terminal or a notebook. It clears itself."""
    from tqdm import tqdm

    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        desc=description, total=total, delay=_QUIET_SECONDS, leave=False, disable=not watched
    )


def import_extra(package: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {package}, which comes with rankjax's `{extra}` extra: "
            f'run `pip install ".[{extra}]"` in a clone, or `pip install {package}`.'
        ) from error
