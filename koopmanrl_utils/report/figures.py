"""Which figures a report holds, and what is said of each."""

import itertools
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
from koopmanrl_utils.report.statistics import learning_curve
from koopmanrl_utils.report.tables import counted, span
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
    if contents := _evaluation_panels(results):
        caption = (
            "Every agent's deterministic policy, after the same numbers of steps and from the same starts. Steps "
            "include identification, and a run that has stopped keeps its last policy, with no more markers. "
            f"The curves are interquartile means over runs, with 95% bootstrap bands.{chosen}"
            + _cut(len(contents), _MOST_ENVIRONMENTS, "environments")
        )
        add("curves", "evaluation", caption, plots.curves, results, featured, contents[:_MOST_ENVIRONMENTS])
    environments, seeds = shown(featured, lambda pool: pool.curve)
    if environments:
        caption = (
            f"The episodes in returns.csv, as interquartile means with 95% bootstrap bands; {seeds} One seed has no "
            "band. Episodes of training, with their exploration, and those of monitoring have panels of their own. "
            f"Under the preset paper, steps leave out identification.{chosen}"
        )
        add("curves", "curves", caption, plots.curves, results, featured, _logged_panels(results, environments))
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


def _evaluation_panels(results: Results) -> list[plots.CurvePanel]:
    contents = []
    for env_id, evaluated in results.evaluations.items():
        if curves := {variant: curve for variant, curve in evaluated.curves.items() if variant in results.featured}:
            measure = f"deterministic return,\nmean of {counted(evaluated.episodes, 'episode')}"
            contents.append(plots.CurvePanel(env_id, measure, curves, spaced_by_ratios=True))
    return contents


def _logged_panels(results: Results, environments: list[str]) -> list[plots.CurvePanel]:
    contents = []
    for env_id, monitored in itertools.product(environments, (False, True)):
        curves = {}
        for variant in results.featured:
            pool = results.finished(variant, env_id)
            if pool and (curve := learning_curve([run.returns for run in pool.runs if run.monitored == monitored])):
                curves[variant] = curve
        if curves:
            measure = "deterministic return,\none episode" if monitored else "return in training"
            contents.append(plots.CurvePanel(f"{env_id}, {'monitoring' if monitored else 'training'}", measure, curves))
    return contents


def _cut(count: int, most: int, what: str) -> str:
    return f" The first {most} of {count:,} {what} are drawn." if count > most else ""


def _rendered(figure: Figure) -> tuple[bytes, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        pdf, svg = Path(scratch, "figure.pdf"), Path(scratch, "figure.svg")
        save(figure, pdf)
        figure.set_layout_engine("none")  # it is laid out already
        save(figure, svg)
        return pdf.read_bytes(), svg.read_bytes()
