"""Which figures a report holds, and what is said of each."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from koopmanrl.figures.style import save, styled
from koopmanrl_utils.report import heat_maps, plots
from koopmanrl_utils.report.ablations import find_grids
from koopmanrl_utils.report.results import Results
from koopmanrl_utils.report.runs import Variant
from koopmanrl_utils.report.tables import span
from koopmanrl_utils.sweep.plan import file_name

# The tables hold everything; the figures stay few and small enough to look at.
_MOST_ENVIRONMENTS, _MOST_GRIDS, _MOST_ROWS = 8, 8, 40
_GAPS = " A star marks a cell with missing or failed runs, and a blank one has none that finished."


@dataclass(frozen=True)
class Drawing:
    section: str
    file: str
    caption: str
    pdf: bytes
    svg: bytes


def draw_all(results: Results) -> list[Drawing]:
    drawings: list[Drawing] = []
    taken: set[str] = set()

    def add(section: str, name: str, caption: str, draw: Callable[..., None], *arguments: object) -> None:
        with styled(1) as figure:
            draw(figure, *arguments)
            drawings.append(Drawing(section, f"report_{file_name(name, taken)}.pdf", caption, *_rendered(figure)))

    def shown(variants: list[Variant], has: Callable[..., object]) -> tuple[list[str], str]:
        """The environments on which these variants have something to draw, and a remark on their seeds."""
        pools = {e: [p for v in variants if (p := results.finished(v, e)) and has(p)] for e in results.environments}
        names = [env_id for env_id, found in pools.items() if found]
        seeds = [len(pool.runs) for env_id in names[:_MOST_ENVIRONMENTS] for pool in pools[env_id]] or [0]
        return names[:_MOST_ENVIRONMENTS], f"{span(seeds)} each.{_cut(len(names), _MOST_ENVIRONMENTS, 'environments')}"

    featured, measured = results.featured, sum(map(len, results.families))
    chosen = (
        "" if len(featured) == measured else " Of each algorithm and preset, the variant with the fewest departures."
    )
    environments, seeds = shown(featured, lambda pool: len(pool.costs))
    if environments:
        caption = f"Final costs: a dot for each run and a bar at the median; {seeds}{chosen}"
        add("costs", "costs", caption, plots.costs, results, featured, environments)
    environments, seeds = shown(featured, lambda pool: pool.curve)
    if environments:
        caption = (
            f"The interquartile mean of the episodic return with its 95% bootstrap band; {seeds} One seed has no band. "
            f"Steps are those of returns.csv: under the preset paper they leave out identification.{chosen}"
        )
        add("curves", "curves", caption, plots.curves, results, featured, environments)
    pairs = [found for found in results.comparisons if found.first in featured]
    if pairs:
        caption = (
            "The probability that a run of the row's variant costs less than a run of the column's, averaged over the "
            f"systems that they share; {span(count for found in pairs for count in found.seeds)} each. "
            "A tie counts half, and the size of a difference does not count."
        )
        add("comparisons", "comparisons", caption, heat_maps.comparisons, featured, pairs)
    grids, in_grids = find_grids(results)
    for grid in grids[:_MOST_GRIDS]:
        panels = dict(list(grid.panels.items())[:_MOST_ENVIRONMENTS])
        caption = (
            f"{grid.rest}: the interquartile mean of each run's last three returns, pooled; lighter is better; "
            f"{span(len(pool.runs) for panel in panels.values() for pool in panel.values())} in each cell."
            f"{_cut(len(grid.panels), _MOST_ENVIRONMENTS, 'environments')}{_cut(len(grids), _MOST_GRIDS, 'grids')}"
            + _GAPS
        )
        name = f"ablation_{grid.rest.algorithm}_{'_'.join(grid.names)}"
        add("ablations", name, caption, heat_maps.grid, grid.names, panels)
    for first, *others in results.families:
        variants = [first, *(variant for variant in others if variant not in in_grids)]
        environments, seeds = shown(variants[:_MOST_ROWS], lambda pool: len(pool.costs))
        if len(variants) > 1 and environments:
            caption = f"{first.family}: the median final cost of each variant; lighter is better, within a column; "
            caption += seeds + _cut(len(variants), _MOST_ROWS, "variants") + _GAPS
            name = f"variants_{first.algorithm}_{first.preset}"
            add("ablations", name, caption, heat_maps.variants, results, variants[:_MOST_ROWS], environments)
    return drawings


def _cut(count: int, most: int, what: str) -> str:
    return f" The first {most} of {count:,} {what} are drawn." if count > most else ""


def _rendered(figure: Figure) -> tuple[bytes, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        pdf, svg = Path(scratch, "figure.pdf"), Path(scratch, "figure.svg")
        save(figure, pdf)
        figure.set_layout_engine("none")  # it is laid out already
        save(figure, svg)
        return pdf.read_bytes(), svg.read_bytes()
