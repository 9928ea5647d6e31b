"""A table with a row for each reading, as historians export: tag, time and value."""

from dataclasses import replace

import numpy as np

from koopmanrl.core.errors import InputError, unknown
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.data.logs.table import Table, matches


def widened(path: object, long: Table, settings: LogSettings) -> Table:
    """With a row for each stamp and a column for each wanted tag. A cell is NaN where its tag has no reading."""
    assert long.time is not None and long.episode is not None
    of_tags = []
    for name in (*settings.state, *settings.action):
        if len(found := matches(name, long.labels)) != 1:
            raise InputError(f"{path}, column {long.settings.episode!r}: {unknown('tag', name, long.labels)}")
        of_tags.append(np.flatnonzero(long.episode == found[0]))
    rows = np.concatenate(of_tags)
    if len(unread := rows[~np.isfinite(long.time[rows])]):
        place, stamp = long.place(unread.min()), long.text(unread.min(), 1)
        raise InputError(f"{place}: column {long.settings.time!r} holds {stamp[:40]!r}, which is not a time.")
    time, first = np.unique(long.time[rows], return_index=True)
    sources, values = np.full((len(time), len(of_tags)), -1), np.full((len(time), len(of_tags)), np.nan)
    for column, own in enumerate(of_tags):
        places = np.searchsorted(time, long.time[own])
        sources[places, column], values[places, column] = own, long.values[own, 0]
        if len(twice := own[~np.isclose(values[places, column], long.values[own, 0], equal_nan=True)]):
            raise InputError(f"{long.place(twice[0])}: this tag has another value at the same time. Keep one of them.")

    def text(row: int, column: int) -> str:
        return long.text(sources[row, column], 0) if column < len(of_tags) and sources[row, column] >= 0 else ""

    settings = replace(settings, time=long.settings.time, episode=None)

    def place_of(row: int) -> str:
        return long.place(rows[first[row]])

    return Table(settings, settings.state, settings.action, values, time, None, place_of, text, present=sources >= 0)
