"""A table with a row for each reading, as historians export: tag, time and value."""

from dataclasses import replace

import numpy as np

from koopmanrl.core.errors import InputError, unknown
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.data.logs.table import Table, matches


def pivoted(table: Table, settings: LogSettings) -> Table:
    """A long table gets a row for each stamp and a column for each wanted tag, NaN where that has no reading."""
    if table.settings.action:
        return table
    values, stamps, tags = table.cells.T
    rows_of_tags = []
    for name in settings.state + settings.action:
        if len(found := matches(name, table.labels)) != 1:
            raise InputError(f"{table.source}, column {table.settings.episode!r}: {unknown('tag', name, table.labels)}")
        rows_of_tags.append(np.flatnonzero(tags == found[0]))
    rows = np.concatenate(rows_of_tags)
    if len(unread := rows[~np.isfinite(stamps[rows])]):
        row = unread.min()
        raise InputError(
            f"{table.place(row)}: column {table.settings.time!r} holds {table.text(row, 1)[:40]!r}, "
            "which is not a time."
        )
    time, first = np.unique(stamps[rows], return_index=True)
    origins = np.full((len(time), len(rows_of_tags)), -1)
    for column, own in zip(origins.T, rows_of_tags, strict=True):
        places = np.searchsorted(time, stamps[own])
        column[places] = own
        if len(twice := own[~np.isclose(values[column[places]], values[own], equal_nan=True)]):
            raise InputError(f"{table.place(twice[0])}: this tag has another value at the same time. Keep one of them.")
    present = origins >= 0
    return Table(
        table.source,
        replace(settings, time=table.settings.time, episode=None),
        np.c_[np.where(present, values[origins], np.nan), time],
        lambda row: table.place(rows[first[row]]),
        lambda row, column: table.text(origins[row, column], 0) if present[row, column] else "",
        present=present,
    )
