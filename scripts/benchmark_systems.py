"""The default agents on problems other than the four benchmarks: the cost over that of LQR on the true model."""

import sys
import tempfile
import warnings
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
import numpy as np

import koopmanrl
from koopmanrl.core.fields import setting
from koopmanrl.data.simulator import Simulator
from koopmanrl.policies.base import Policy
from koopmanrl.policies.linear import lqr_on_true_model
from koopmanrl.runs.cli import Parser, run_command, settings_from
from koopmanrl.training.evaluation import episode_costs

sys.path.append(str(Path(__file__).parent.parent / "tests"))
PLANTS = ("TwoActions", "Tanks", "Upright", "Chain", "Quadrotor", "Cart", "Heater", "VanDerPol")
MANY_STATES = ("Wide", "Burgers", "FineBurgers", "KuramotoSivashinsky")


@dataclass(frozen=True)
class Settings:
    systems: tuple[str, ...] = setting((*PLANTS, *MANY_STATES, "Pendulum"), "classes of tests/systems.py, or Pendulum")
    seeds: tuple[int, ...] = setting((1,), "of the agents and the logs", least=0)


def from_logs(simulator: Simulator, seed: int) -> Policy:
    """SKVI on a log of 100 episodes of 100 uniformly random actions."""
    data = simulator.random_paths(100, 100, np.random.default_rng(seed))
    states, actions = [f"x{i}" for i in range(data.x.shape[1])], [f"u{i}" for i in range(data.u.shape[1])]
    task = {"target": "target", "state_weights": "state_weight", "action_weights": "action_weight"}
    with tempfile.TemporaryDirectory() as folder:
        log, header = Path(folder) / "log.csv", ",".join(["run", *states, *actions])
        np.savetxt(log, np.c_[data.path, data.x, data.u], delimiter=",", header=header, comments="")
        given: dict[str, Any] = {"data": log, "state": states, "action": actions, "episode": "run", "seed": seed}
        given |= {"action_low": simulator.low, "action_high": simulator.high}
        return koopmanrl.train(
            "skvi", None, **given, **{key: simulator.attribute(name) for key, name in task.items()}
        ).policy


def row(label: str, columns: list[list[float]], digits: int) -> None:
    cells = (f"{median(values):.{digits}f} ({max(values):.{digits}f})" for values in columns)
    print("|", " | ".join([label, *cells]), "|")


def many_states(name: str, seeds: tuple[int, ...]) -> None:
    """Both agents give the same policy here."""
    simulator = Simulator(gymnasium.make(f"systems:{name}-v0"))
    lqr = episode_costs(import_module("systems").lqr_of(simulator.env).controller(), simulator, 20).mean()
    summaries = [koopmanrl.train("sakc", simulator.env, seed=seed, eval_episodes=20).summary for seed in seeds]
    ratios, idle = ([each["evaluation"][key] / lqr for each in summaries] for key in ("mean_cost", "no_control_cost"))
    steps, seconds = (max(each[key] for each in summaries) for key in ("env_steps", "seconds"))
    row(f"{name}: no control {idle[0]:.1f}, {steps:,} steps, {seconds:.0f} s", [ratios], 3)


def main(argv: list[str]) -> None:
    parser = Parser("python scripts/benchmark_systems.py", __doc__)
    parser.add_settings(Settings)
    settings = settings_from(Settings, parser.read(argv))
    warnings.simplefilter("ignore", koopmanrl.KoopmanWarning)
    print("Median (worst) over the seeds.\n\n| System | SKVI | SAKC | SKVI from logs |\n|---|---|---|---|")
    for name in settings.systems:
        if name in MANY_STATES:
            many_states(name, settings.seeds)
            continue
        pendulum = name == "Pendulum"
        simulator = Simulator(gymnasium.make("Pendulum-v1" if pendulum else f"systems:{name}-v0"))
        for steps in (10_000, 1000) if pendulum else (10_000,):
            columns = [
                [
                    koopmanrl.train(agent, simulator.env, seed=seed, total_timesteps=steps, eval_episodes=0).policy
                    for seed in settings.seeds
                ]
                for agent in ("skvi", "sakc")
            ]
            if not pendulum:
                columns += [[from_logs(simulator, seed) for seed in settings.seeds], [lqr_on_true_model(simulator)]]
            episodes = 500 if pendulum else 50
            costs = np.array(
                [
                    [episode_costs(policy.controller(), simulator, episodes).mean() for policy in column]
                    * (len(settings.seeds) // len(column))
                    for column in columns
                ]
            )
            if pendulum:
                row(f"Pendulum-v1, minus the return, {steps:,} steps", costs.tolist(), 1)
            else:
                row(name, (costs[:-1] / costs[-1]).tolist(), 3)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
