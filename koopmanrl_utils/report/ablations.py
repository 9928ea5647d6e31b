"""Grids over two settings, recognised from the runs alone."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any

from koopmanrl_utils.report.results import Pooled, Results
from koopmanrl_utils.report.runs import Variant

Panel = dict[tuple[Any, Any], Pooled]  # by the values of the two settings


@dataclass(frozen=True)
class Grid:
    rest: Variant  # what its runs have in common
    names: tuple[str, str]
    panels: dict[str, Panel]  # by environment


def find_grids(results: Results) -> tuple[list[Grid], set[Variant]]:
    """The grids, and the variants in them. A grid over more settings is cut into slices along its longest two."""
    found = [grid for family in results.families for grid in _candidates(results, family)]
    grids: list[Grid] = []
    covered: set[int] = set()
    for grid in sorted(found, key=lambda grid: -max(map(len, grid.panels.values()))):
        pools = {id(pool) for panel in grid.panels.values() for pool in panel.values()}
        if not pools <= covered:
            grids.append(grid)
            covered |= pools
    return grids, {variant for (variant, _), pool in results.pools.items() if id(pool) in covered}


def _candidates(results: Results, family: list[Variant]) -> list[Grid]:
    members = [
        (v, env_id, pool) for v in family for env_id in results.environments if (pool := results.finished(v, env_id))
    ]
    grids = []
    for names in itertools.combinations(dict.fromkeys(name for v in family for name, _ in v.changes), 2):
        slices: dict[Variant, dict[str, Panel]] = defaultdict(lambda: defaultdict(dict))
        for variant, env_id, pool in members:
            rest = replace(variant, changes=tuple(change for change in variant.changes if change[0] not in names))
            settings = vars(pool.runs[0].settings)
            slices[rest][env_id][settings[names[0]], settings[names[1]]] = pool
        for rest, panels in slices.items():
            pruned = {env_id: _without_strays(panels[env_id]) for env_id in results.environments}
            if full := {env_id: panel for env_id, panel in pruned.items() if _is_grid(panel)}:
                grids.append(Grid(rest, names, full))
    return grids


def _without_strays(panel: Panel) -> Panel:
    """A point that is alone in its row and in its column, as tuned settings are, is not part of the grid."""
    rows, columns = (Counter(point[axis] for point in panel) for axis in (0, 1))
    return {(a, b): pool for (a, b), pool in panel.items() if rows[a] > 1 or columns[b] > 1}


def _is_grid(panel: Panel) -> bool:
    """More than the cross that one change at a time makes, and at least half full."""
    rows, columns = (len({point[axis] for point in panel}) for axis in (0, 1))
    return min(rows, columns) >= 2 and len(panel) >= max(rows + columns, rows * columns / 2)
