"""The tables that people read, and their Markdown and LaTeX."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from koopmanrl.runs.display import duration
from koopmanrl_utils.report.results import Pooled, Results

Entry = tuple[str, ...]  # a figure, then remarks on it

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--", "∞": r"$\infty$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[Entry]]


def number(value: float, measure: str = "") -> str:
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "∞"
    if measure == "cost_ratio" and value < 10:
        return f"{value:.3f}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(counts: Iterable[int]) -> str:
    """How many seeds stand behind the parts of a figure."""
    few, *_, many = sorted([*counts] * 2)
    return counted(few, "seed") if few == many else f"{few:,}–{many:,} seeds"


def tally(results: Results) -> str:
    states = Counter(run.state for run in results.runs)
    parts = [f"{states.pop('finished', 0):,} finished", *(f"{count:,} {state}" for state, count in states.items())]
    return f"{counted(len(results.runs), 'run')}: {', '.join(parts)}."


def _by_environment(results: Results, entry: Callable[[Pooled], Entry]) -> list[list[Entry]]:
    return [
        [(str(variant),)]
        + [entry(pool) if (pool := results.pools.get((variant, name))) else ("",) for name in results.environments]
        for variant in results.variants
    ]


def cost_table(results: Results) -> Table:
    def entry(pool: Pooled) -> Entry:
        costs, absent = pool.costs, (f"{count:,} {state}" for state, count in pool.absent.items())
        spread = (
            [f"({' to '.join(number(end, pool.measure) for end in (min(costs), max(costs)))})"]
            if len(costs) > 1
            else []
        )
        return number(pool.median("cost"), pool.measure), *spread, ", ".join([counted(len(pool.runs), "seed"), *absent])

    unrated = [name for name in results.environments if results.measures[name] == "mean_cost"]
    caption = "Cost of the final policy, lower is better: the median over finished runs, and their range."
    if len(unrated) < len(results.environments):
        caption += " A cost ratio is the mean episode cost divided by the best known."
    if any(run.reference == "LQR" for run in results.runs):
        caption += " On a linear system for which none is known, it is divided by LQR's."
    if any(math.isinf(run.mean_cost) for run in results.runs):
        caption += " A policy that diverged in its evaluation costs ∞."
    header = ["Variant", *(f"{name} (mean cost)" if name in unrated else name for name in results.environments)]
    return Table(caption, header, _by_environment(results, entry))


def effort_table(results: Results) -> Table:
    def entry(pool: Pooled) -> Entry:
        if not pool.runs:
            return ("–",)
        return f"{pool.median('env_steps'):,.0f} steps", duration(pool.median("seconds"))

    caption = "Simulator steps spent on identifying, learning and choosing, and wall time: medians over the same runs."
    return Table(caption, ["Variant", *results.environments], _by_environment(results, entry))


def comparison_table(results: Results) -> Table:
    rows: list[list[Entry]] = []
    for found in results.comparisons:
        interval = "{:.2f} to {:.2f}".format(*found.interval) if found.interval else "–"
        counts = "{:,} and {:,}".format(*found.seeds)
        cells = (found.first, found.second, f"{found.probability:.2f}", interval, len(found.environments), counts)
        rows.append([(str(cell),) for cell in cells])
    caption = "The 95% interval comes from resampling the runs within each system. It needs two seeds on both sides."
    return Table(caption, ["First", "Second", "First costs less", "95% interval", "Systems", "Fewest seeds"], rows)


def absence_table(results: Results) -> Table:
    rows: list[list[Entry]] = [
        [(run.folder,), (run.state,), (run.reason,)] for run in results.runs if run.state != "finished"
    ]
    return Table("These runs are in none of the figures.", ["Run", "State", "Reason"], rows)


def flat(entry: Entry) -> str:
    return entry[0] + "".join(f" {remark}" if remark.startswith("(") else f", {remark}" for remark in entry[1:])


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def markdown(tables: Iterable[Table]) -> str:
    def escaped(text: str) -> str:
        # An underscore between letters is no markup, and settings' names are easier to read without the backslash.
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))

    parts = []
    for table in tables:
        rows = [table.header, ["---"] * len(table.header), *(list(map(flat, row)) for row in table.rows)]
        parts += [escaped(table.caption), "\n".join(f"| {' | '.join(map(escaped, row))} |" for row in rows)]
    return "\n\n".join(parts) + "\n"


def latex(tables: Iterable[Table]) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in one_line(text))

    def stacked(entry: Entry) -> str:
        first, *remarks = map(escaped, entry)
        lines = r" \\ ".join([first, *(rf"{{\scriptsize {remark}}}" for remark in remarks)])
        return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{lines}\end{{tabular}}" if remarks else first

    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        lines += [r"\begin{table*}", r"\centering\footnotesize", rf"\caption{{{escaped(table.caption)}}}"]
        lines += [rf"\begin{{tabular}}{{p{{0.2\linewidth}}{'r' * (len(table.header) - 1)}}}", r"\toprule"]
        lines += [" & ".join(map(escaped, table.header)) + r" \\", r"\midrule"]
        lines += [r"\raggedright " + " & ".join(map(stacked, row)) + r" \tabularnewline" for row in table.rows]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table*}", ""]
    return "\n".join(lines)
