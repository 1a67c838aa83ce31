"""The file behind `cache=`: an SQLite table from a name to one simulation.

Format 1, which `PRAGMA user_version` holds: the file `simulations.sqlite` has one table,
`simulations(name, header, columns)`. The header is JSON, and the columns are an `.npz` archive with
no pickles. The name is made in `cache.py`, and is part of the format.
"""

import contextlib
import io
import json
import pathlib
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._data.table import Column, Table
from .returned import Output

FILE_NAME = "simulations.sqlite"
VERSION = 1
# How long to wait for another process to finish its write.
_WAIT_SECONDS = 120


class Stored(NamedTuple):
    output: Output | None
    used_rng: bool


def packed(output: Output | None, used_rng: bool) -> tuple[str, bytes]:
    header: dict = {"used_rng": used_rng, "failed": output is None}
    archive = io.BytesIO()
    if output is not None:
        table = output.table
        header |= {
            "is_dict": output.is_dict,
            "is_array": table.is_array,
            "names": table.names,
            "labels": [column.labels for column in table.columns],
            "is_time": [column.is_time for column in table.columns],
        }
        np.savez(archive, *(np.asarray(column.values) for column in table.columns))
    return json.dumps(header), archive.getvalue()


def _unpacked(text: str, archive: bytes) -> Stored:
    header = json.loads(text)
    if header["failed"]:
        return Stored(None, header["used_rng"])
    with np.load(io.BytesIO(archive)) as arrays:
        columns = tuple(
            Column(values, None if labels is None else tuple(labels), is_time)
            for values, labels, is_time in zip(
                arrays.values(), header["labels"], header["is_time"], strict=True
            )
        )
    table = Table(tuple(header["names"]), columns, header["is_array"])
    return Stored(Output(table, header["is_dict"]), header["used_rng"])


class Store:
    """Each `put` is a transaction of its own, so a killed run leaves the file whole."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get(self, name: bytes) -> Stored | None:
        query = "SELECT header, columns FROM simulations WHERE name = ?"
        rows = self._connection.execute(query, (name,)).fetchall()
        return _unpacked(*rows[0]) if rows else None

    def put(self, name: bytes, output: Output | None, used_rng: bool) -> None:
        """If another process was quicker, its simulation stays."""
        query = "INSERT OR IGNORE INTO simulations VALUES (?, ?, ?)"
        self._connection.execute(query, (name, *packed(output, used_rng)))


@contextlib.contextmanager
def open_store(folder: pathlib.Path) -> Iterator[Store]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / FILE_NAME
    with contextlib.closing(
        sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)
    ) as link:
        try:
            ((version,),) = link.execute("PRAGMA user_version").fetchall()
        except sqlite3.DatabaseError as error:
            raise ValueError(f"{path} cannot be read as a cache: {error}.") from None
        if version > VERSION:
            raise ValueError(
                f"The cache in {folder} has format {version}, and this rankjax reads up to "
                f"{VERSION}. Upgrade rankjax, or give `cache` another folder."
            )
        if not version:
            # This does not wait for a lock. Whoever holds that is making the same change.
            with contextlib.suppress(sqlite3.OperationalError):
                link.execute("PRAGMA journal_mode = WAL")
            link.executescript(
                "BEGIN IMMEDIATE;"
                "CREATE TABLE IF NOT EXISTS simulations "
                "(name BLOB PRIMARY KEY, header TEXT NOT NULL, columns BLOB NOT NULL);"
                f"PRAGMA user_version = {VERSION};"
                "COMMIT;"
            )
        link.execute("PRAGMA synchronous = NORMAL")
        yield Store(link)
