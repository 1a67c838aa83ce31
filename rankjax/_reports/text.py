"""Tables, numbers and lists, for a terminal and for a notebook."""

import html
import math
import re
import textwrap
from collections.abc import Sequence

_LINE_WIDTH = 88
_GAP = 3
# A longer list is cut short.
_MOST_LISTED = 6
# Numbers that need more decimals get an exponent.
_MOST_DECIMALS = 6


def listed(names: Sequence[object]) -> str:
    words = [str(name) for name in names]
    if len(words) > _MOST_LISTED:
        words[_MOST_LISTED - 1 :] = [f"{len(words) - _MOST_LISTED + 1} more"]
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def common_decimals(resolutions: Sequence[float | None]) -> int | None:
    """For a block of like numbers; or `None` if they are not alike enough to share any."""
    decimals = [1 - math.floor(math.log10(x)) for x in resolutions if x is not None]
    is_alike = len(decimals) == len(resolutions) and max(decimals) - min(decimals) <= 1
    return max(decimals) if is_alike and 0 < max(decimals) <= _MOST_DECIMALS else None


def _aligned(column: Sequence[str]) -> list[str]:
    """The cells below the heading line up at their decimal points."""
    heading, *cells = column
    parts = [re.split(r"(?=[.*~e])", cell + ".", maxsplit=1)[0] for cell in cells]
    parts = [part if part[-1:].isdigit() else cell for part, cell in zip(parts, cells, strict=True)]
    before = max(map(len, parts))
    cells = [" " * (before - len(part)) + cell for part, cell in zip(parts, cells, strict=True)]
    longest = max(map(len, cells))
    width = max(longest, len(heading)) + _GAP
    return [heading.rjust(width), *(cell.ljust(longest).rjust(width) for cell in cells)]


def as_text(rows: Sequence[Sequence[str]], paragraphs: Sequence[str]) -> str:
    """The first row is the heading, and the first column holds names."""
    names, *columns = zip(*rows, strict=True)
    padded = [name.ljust(max(map(len, names))) for name in names]
    lines = ["".join(cells).rstrip() for cells in zip(padded, *map(_aligned, columns), strict=True)]
    return "\n".join([*lines, "", *(textwrap.fill(text, _LINE_WIDTH) for text in paragraphs)])


def as_html(rows: Sequence[Sequence[str]], paragraphs: Sequence[str]) -> str:
    head, *body = ([html.escape(cell) for cell in row] for row in rows)
    header = "".join(f"<th>{cell}</th>" for cell in head)
    lines = "".join(
        f"<tr><th>{name}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
        for name, *cells in body
    )
    text = "".join(f"<p>{html.escape(paragraph)}</p>" for paragraph in paragraphs)
    return f"<table><thead><tr>{header}</tr></thead><tbody>{lines}</tbody></table>{text}"
