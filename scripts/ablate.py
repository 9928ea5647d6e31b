"""Switch heuristics of the default agents off, and print how much more each run costs than with them on.

Without flags, each is tried where it has something to do, and the table of docs/results.md is rewritten.
"""

import json
import multiprocessing
import sys
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np
from benchmark_systems import PLANTS, from_logs
from pages import markdown, rewrite

import koopmanrl
from koopmanrl.core.fields import setting
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments import BENCHMARKS
from koopmanrl.runs.cli import Parser, run_command, settings_from
from koopmanrl.training.evaluation import episode_costs

SAKC, SKVI = "soft_actor_koopman_critic", "soft_koopman_value_iteration"
# name: what to replace, in koopmanrl, so that it is off
SWITCHES: dict[str, dict[str, Any]] = {
    "saturation": {"training.rounds.simulator_source.unsaturated": lambda x, _: np.ones(len(x), bool)},
    "reach": {"training.rounds.simulator_source._REACH": 1e30, "training.rounds.log_source._REACHES": ()},
    "untypical": {"models.region._UNTYPICAL_STARTS": 0},
    "constraints": {"models.constraints._PULL": 0},
    "trusted_box": {"models.region._MARGIN": 1e30},
    "noise": {"models.noise._NOISY": 1e30},
    "varying_noise": {"models.noise._VARIANCE_PENALTY": 1e30},
    "starts": {"imagination.start_states._STARTS": 0},
    "recorded": {"imagination.start_states._RECORDED": 0},
    "importance": {"imagination.model_env.importance": np.ones_like},
    "later_rows": {"agents.value_fit._ROW_TIMES": np.zeros(1)},
    "outliers": {"agents.value_fit._OUTLYING": np.full((2, 1), 1e30), "agents.value_fit._REWEIGHTINGS": 1},
    "cells": {"agents.value_fit._CELLS": 10**4},
    "value_step": {
        f"{SAKC}.imagined._VALUE_STEP": 1,
        f"{SKVI}.imagined._FIRST_STEP": 1,
        f"{SKVI}.imagined._LAST_STEP": 1,
    },
    "growing_horizon": {"training.rounds.method._SHORTEST": 8.0},
    "kept_form": {"models.fitting._MORE_DATA": 1},
    "cooling": {"agents.policy_iteration._COOLING": 1},
    "actor_reach": {f"{SAKC}.imagined._LEAST_REACH": 1},
}
# name: what it does, and the agent and the system that it is shown on
CASES = {
    "noise": ("Imagined steps get resampled residuals", "skvi", "DoubleWell"),
    "varying_noise": ("That noise depends on the state", "skvi", "DoubleWell"),
    "saturation": ("Saturated rows are left out of the model's fit", "skvi", "Pendulum"),
    "reach": ("So are rows far beyond the starts", "logs", "Cart"),
    "constraints": ("Imagined states are led back to cos² + sin² = 1", "skvi", "Pendulum"),
    "starts": ("Some rollouts begin where episodes do", "skvi", "Lorenz"),
    "recorded": ("Others begin at recorded states", "skvi", "Pendulum"),
    "importance": ("Low-cost states count more in every fit", "sakc", "Pendulum"),
    "outliers": ("Outlying returns lose weight in the value's fit", "skvi", "Lorenz"),
    "cells": ("The value's Gaussians are spread evenly", "skvi", "Lorenz"),
    "value_step": ("The value moves only part of the way to each fit", "skvi", "Lorenz"),
    "later_rows": ("Each rollout gives several rows of that fit", "skvi", "Lorenz"),
    "growing_horizon": ("The horizon is short while the model is poor", "sakc", "Pendulum"),
    "cooling": ("The temperature falls", "sakc", "Lorenz"),
    "actor_reach": ("The actor's steps are sized to the actions that are needed", "sakc", "FluidFlow"),
}
SYSTEMS = (*(name.removesuffix("-v0") for name in BENCHMARKS), "Pendulum", *PLANTS, "Cliff")
EPISODES = 50


@dataclass(frozen=True)
class Settings:
    off: tuple[str, ...] = setting((), f"to try on all agents and systems; a+b is both: {', '.join(SWITCHES)}")
    agents: tuple[str, ...] = setting(("sakc", "skvi"), "the agents", choices=("sakc", "skvi", "logs"))
    systems: tuple[str, ...] = setting(SYSTEMS, "benchmarks, Pendulum, or classes of tests/systems.py")
    seeds: tuple[int, ...] = setting((1, 2, 3), "of the agents", least=0)
    num_workers: int = setting(2, "runs at a time", least=1)
    record: str = setting("results/ablations.jsonl", "finished runs, which are used again")


Run = tuple[str, str, str, int]  # what is off, the agent, the system and the seed


def cost_of(run: Run) -> tuple[Run, float]:
    off, agent, system, seed = run
    env_id = "Pendulum-v1" if system == "Pendulum" else f"systems:{system}-v0"
    simulator = Simulator(gymnasium.make(env_id))
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for name in filter(None, off.split("+")):
            for target, value in SWITCHES[name].items():
                stack.enter_context(patch(f"koopmanrl.{target}", value))
        try:
            if agent == "logs":
                policy = from_logs(simulator, seed)
            else:
                policy = koopmanrl.train(agent, simulator.env, seed=seed, eval_episodes=0).policy
        except koopmanrl.DivergedError:
            return run, np.inf
        return run, float(episode_costs(policy.controller(), simulator, EPISODES).mean())


def main(argv: list[str]) -> None:
    parser = Parser("python scripts/ablate.py", __doc__)
    parser.add_settings(Settings)
    settings = settings_from(Settings, parser.read(argv))
    record = Path(settings.record)
    record.parent.mkdir(parents=True, exist_ok=True)
    record.touch()
    costs = {tuple(run): cost for run, cost in map(json.loads, record.read_text().splitlines())}
    cases = list(product(settings.off, settings.agents, settings.systems))
    cases = [case for case in cases if case[1] != "logs" or case[2] in PLANTS]  # only these name a target and weights
    if settings.off and not cases:
        raise koopmanrl.InputError(f"logs are made of these systems alone: {', '.join(PLANTS)}.")
    cases = cases or [(off, agent, system) for off, (_, agent, system) in CASES.items()]
    runs = dict.fromkeys(
        (key, agent, system, seed) for off, agent, system in cases for key in ("", off) for seed in settings.seeds
    )
    with multiprocessing.Pool(settings.num_workers) as pool, record.open("a") as file:
        for run, cost in pool.imap_unordered(cost_of, [run for run in runs if run not in costs]):
            costs[run] = cost
            print(json.dumps([run, cost]), file=file, flush=True)
        pool.close()  # the workers would take being terminated for a user's stop
        pool.join()
    rows = []
    for off, agent, system in cases:
        changed, unchanged = (
            np.array([costs[key, agent, system, seed] for seed in settings.seeds]) for key in (off, "")
        )
        changes = ", ".join(f"{change:+.2%}" for change in (changed - unchanged) / np.abs(unchanged))
        name = "SKVI from logs" if agent == "logs" else agent.upper()
        rows.append([f"`{off}`", CASES.get(off, [""])[0], f"{name}, {system}", changes.replace("-", "−")])
    table = markdown(["Switch", "What it does", "Tried on", "Added cost without it, by seed"], rows)
    if settings.off:
        print(table)
    else:
        rewrite("docs/results.md", "heuristics", table)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
