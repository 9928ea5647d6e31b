"""Runs pooled by variant and environment, and the comparisons between variants."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.settings import AgentSettings
from koopmanrl.environments import BENCHMARKS
from koopmanrl.registry import AGENTS
from koopmanrl.training.curve import marks
from koopmanrl_utils.report.runs import Run, Variant
from koopmanrl_utils.report.statistics import (
    Curve,
    evaluation_curve,
    interquartile_mean,
    learning_curve,
    probability_of_improvement,
)

MOST_FEATURED = 9  # as many as there are colours


@dataclass
class Pooled:
    """The runs of one variant on one environment. Only the finished ones are measured."""

    measure: str  # cost_ratio, or mean_cost where there is none
    runs: list[Run] = field(default_factory=list)
    absent: Counter[str] = field(default_factory=Counter)  # the others, by state

    @cached_property
    def costs(self) -> Array:
        costs = np.array([getattr(run, self.measure) for run in self.runs])
        return costs[~np.isnan(costs)]

    @cached_property
    def curve(self) -> Curve | None:
        return learning_curve([run.returns for run in self.runs])

    @cached_property
    def final_return(self) -> float:
        """The interquartile mean of each run's last three returns, pooled."""
        last = [value for run in self.runs for value in run.returns[-3:, 1]]
        return float(interquartile_mean(np.array(last))) if last else np.nan

    def median(self, name: str) -> float:
        values = self.costs if name == "cost" else [getattr(run, name) for run in self.runs]
        return float(np.median(values)) if len(values) else np.nan


@dataclass(frozen=True)
class Comparison:
    first: Variant
    second: Variant
    environments: list[str]
    seeds: tuple[int, int]  # each side's fewest on any of them
    probability: float  # that the first costs less
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Evaluated:
    """The deterministic policies on one environment, at the same steps and from the same starts."""

    episodes: int  # of each run, for a point
    curves: dict[Variant, Curve]


def _place(settings: AgentSettings) -> str:
    return f"{settings.place}, as predicted" if settings.logs and not settings.offline else settings.place


class Results:
    def __init__(self, runs: list[Run]) -> None:
        self.runs = runs
        known = [(run, run.variant, _place(run.settings)) for run in runs if run.variant and run.settings]
        names = {env_id for _, _, env_id in known}
        self.environments = [name for name in BENCHMARKS if name in names] + sorted(names - BENCHMARKS.keys())
        self.variants = sorted({variant for _, variant, _ in known}, key=_variant_order)
        unrated = {env_id for run, _, env_id in known if not np.isnan(run.mean_cost) and not run.reference}
        self.measures = {
            name: "mean_cost" if name in unrated or name not in BENCHMARKS else "cost_ratio" for name in names
        }
        self.pools: dict[tuple[Variant, str], Pooled] = {}
        for run, variant, env_id in known:
            pool = self.pools.setdefault((variant, env_id), Pooled(self.measures[env_id]))
            if run.state == "finished":
                pool.runs.append(run)
            elif run.state != "repeated":
                pool.absent[run.state] += 1

    def finished(self, variant: Variant, env_id: str) -> Pooled | None:
        pool = self.pools.get((variant, env_id))
        return pool if pool and pool.runs else None

    @cached_property
    def evaluations(self) -> dict[str, Evaluated]:
        """By environment."""
        found = {}
        for env_id in self.environments:
            pools = {variant: pool for variant in self.variants if (pool := self.finished(variant, env_id))}
            measured = {v: [run.evaluations for run in pool.runs if run.evaluations] for v, pool in pools.items()}
            if runs := [run for each in measured.values() for run in each]:
                last = max(map(max, runs)) or marks(1000)[-1]
                episodes = min(len(returns) for run in runs for returns in run.values())
                curves = {v: evaluation_curve(own, [*marks(last), last], episodes) for v, own in measured.items()}
                found[env_id] = Evaluated(episodes, {variant: curve for variant, curve in curves.items() if curve})
        return found

    def named(self, variants: list[Variant]) -> list[Variant]:
        """Without a budget that all share, and the settings that had no effect, unless only those tell two apart."""
        short = []
        for variant in variants:
            runs = [run for run in self.runs if run.variant == variant and run.state == "finished"]
            changes = tuple(change for change in variant.changes if not all(change[0] in run.idle for run in runs))
            budgets = {dict(other.changes).get("total_timesteps") for other in variants}
            changes = tuple(change for change in changes if change[0] != "total_timesteps" or len(budgets) > 1)
            short.append(replace(variant, changes=changes))
        return [name if short.count(name) == 1 else variant for name, variant in zip(short, variants, strict=True)]

    @cached_property
    def families(self) -> list[list[Variant]]:
        """The variants with a finished run, by algorithm and preset. Those with fewer departures come first."""
        measured = [v for v in self.variants if any(self.finished(v, env_id) for env_id in self.environments)]
        return [list(members) for _, members in itertools.groupby(measured, lambda variant: variant.family)]

    @cached_property
    def featured(self) -> list[Variant]:
        """The variants that are drawn side by side: all if they are few, else the first of each family."""
        everyone = [variant for family in self.families for variant in family]
        return everyone if len(everyone) <= MOST_FEATURED else [family[0] for family in self.families]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Featured variants with each other, and every other one with the first of its family."""
        pairs = list(itertools.combinations(self.featured, 2))
        pairs += [(other, first) for first, *others in self.families for other in others if other not in self.featured]
        return [found for pair in pairs if (found := self.compare(*pair, self.environments))]

    def compare(self, first: Variant, second: Variant, environments: list[str]) -> Comparison | None:
        costs = {}
        for env_id in environments:
            ours, theirs = self.finished(first, env_id), self.finished(second, env_id)
            if ours and theirs and len(ours.costs) and len(theirs.costs):
                costs[env_id] = ours.costs, theirs.costs
        if not costs:
            return None
        seeds = min(len(pair[0]) for pair in costs.values()), min(len(pair[1]) for pair in costs.values())
        return Comparison(first, second, list(costs), seeds, *probability_of_improvement(list(costs.values())))


def value_order(value: Any) -> tuple[bool, Any]:
    """A setting's values have one type, but may be left open."""
    return value is not None, value


def _variant_order(variant: Variant) -> tuple[Any, ...]:
    changes = [(name, value_order(value)) for name, value in variant.changes]
    return [*AGENTS, "custom"].index(variant.algorithm), variant.preset, len(changes), changes
