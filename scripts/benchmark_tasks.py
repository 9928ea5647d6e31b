"""The default agents on public tasks, beside published scores and the SAC of Stable-Baselines3 and of SBX."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from pages import ROOT, markdown, rewrite

import koopmanrl
from koopmanrl.agents.settings import ONLINE_PARTS
from koopmanrl.core.fields import setting
from koopmanrl.environments.making import make_env
from koopmanrl.figures.style import save, styled
from koopmanrl.runs.cli import Parser, run_command, settings_from
from koopmanrl.runs.folder import stored_returns, stored_summary


class Task(NamedTuple):
    env_id: str
    steps: int
    published: float | None = None
    episodes: int = 10  # of the evaluation


# BRO's means of five seeds at 25,000 steps, from the result files of dojeon-ai/SimbaV2 at 14fafb2.
BRO = {
    **{"cartpole-swingup": 848, "cheetah-run": 228, "walker-walk": 747, "finger-spin": 696},
    **{"reacher-easy": 711, "ball_in_cup-catch": 702, "pendulum-swingup": 649, "finger-turn_easy": 275},
}
TASKS = {
    **{name: Task(f"shimmy:dm_control/{name}-v0", 25_000, score) for name, score in BRO.items()},
    "Hopper": Task("Hopper-v5", 50_000, 3231),
    "Walker2d": Task("Walker2d-v5", 50_000, 2584),
    "HalfCheetah": Task("HalfCheetah-v5", 50_000, 6754),
    "cartpole-swingup-10k": Task("shimmy:dm_control/cartpole-swingup-v0", 10_000),
    "Reacher": Task("Reacher-v5", 10_000, episodes=50),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", 10_000),
    "InvertedDoublePendulum": Task("InvertedDoublePendulum-v5", 10_000),
}
PEERS = {"sb3": "stable_baselines3", "sbx": "sbx"}
NAMES = {"sakc": "SAKC", "skvi": "SKVI", "sb3": "SB3's SAC", "sbx": "SBX's SAC"}
NAMES |= {part: f"without `{part}`" for part in ONLINE_PARTS if part != "behaviour"}  # that is offline
FRESH = 10**6  # the first reset seed of the evaluation
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Settings:
    tasks: tuple[str, ...] = setting(tuple(TASKS), "which of them")
    contenders: tuple[str, ...] = setting(("sakc",), "agents, or parts for SAKC to go without", choices=tuple(NAMES))
    seeds: tuple[int, ...] = setting((1, 2, 3), "of each", least=0)
    num_workers: int = setting(2, "runs at a time", least=1)
    output_dir: str = setting("results/tasks", "its finished runs are used again")
    write: bool = setting(False, "put the table and the curves into the manual")


def mean_return(act: Callable[[Any], Any], env: gymnasium.Env, episodes: int) -> float:
    total = 0.0
    for episode in range(episodes):
        observation, over = env.reset(seed=FRESH + episode)[0], False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, over = total + float(reward), terminated or truncated
    return total / episodes


def train_peer(name: str, task: str, seed: str, folder: str) -> None:
    """In a process of its own. Its time leaves out the evaluation, which ours includes."""
    env = gymnasium.wrappers.FlattenObservation(make_env(TASKS[task].env_id))
    model = import_module(PEERS[name]).SAC("MlpPolicy", env, seed=int(seed)).learn(TASKS[task].steps)
    seconds, monitor = sum(os.times()[:2]), model.get_env().envs[0]
    curve = np.c_[np.cumsum(monitor.get_episode_lengths()), monitor.get_episode_rewards()]
    score = mean_return(lambda x: model.predict(x, deterministic=True)[0], env, TASKS[task].episodes)
    Path(folder).mkdir(exist_ok=True)
    (Path(folder) / "peer.json").write_text(json.dumps({"return": score, "curve": curve.tolist(), "seconds": seconds}))


def measure(name: str, task: str, seed: int, top: Path) -> dict[str, Any]:
    folder, (env_id, steps, _, episodes) = top / f"{name}-{task}-{seed}", TASKS[task]
    if (record := folder / "measured.json").exists():
        return dict(json.loads(record.read_text()))
    words = [__file__, "peer", name, task, seed, folder]
    if name not in PEERS:
        shutil.rmtree(folder, ignore_errors=True)  # a run that was broken off could not be timed
        words = ["-m", "koopmanrl", *(["sakc", "--without", name] if name in ONLINE_PARTS else [name])]
        words += ["--env_id", env_id, "--seed", seed, "--total_timesteps", steps, "--run_dir", folder]
    with folder.with_suffix(".log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, *map(str, words)], env=os.environ | ONE_THREAD, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise koopmanrl.DivergedError(f"a run failed: see {log.name}")
    result: dict[str, Any] = {
        "seconds": usage.ru_utime + usage.ru_stime,
        "bytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
    }
    if name in PEERS:
        result |= json.loads((folder / "peer.json").read_text())
    else:
        with make_env(env_id) as env:
            result["return"] = mean_return(koopmanrl.load(folder).act, env, episodes)
        result |= {"curve": stored_returns(folder).tolist(), "warnings": (stored_summary(folder) or {})["warnings"]}
    record.write_text(json.dumps(result))
    print(
        f"{folder.name}: {result['return']:.1f} in {result['seconds']:.0f} s",
        *result.get("warnings", ()),
        file=sys.stderr,
    )
    return result


Results = dict[tuple[str, str], list[dict[str, Any]]]


def score(value: float | None) -> str:
    return "" if value is None else f"{value:,.{0 if abs(value) > 100 else 1}f}".replace("-", "−")


def cell(runs: list[dict[str, Any]]) -> str:
    returns = [run["return"] for run in runs]
    spread = f" ({score(min(returns))} to {score(max(returns))})" if len(runs) > 1 else ""
    return f"{score(mean(returns))}{spread}; {mean(run['seconds'] for run in runs):.0f} s"


def table(results: Results, settings: Settings) -> str:
    rows, names = [], settings.contenders
    for task in settings.tasks:
        cells = (cell(results[name, task]) for name in names)
        rows.append([task.removesuffix("-10k"), f"{TASKS[task].steps:,}", score(TASKS[task].published), *cells])
    if set(BRO) <= set(settings.tasks):
        means = (mean(run["return"] for task in BRO for run in results[name, task]) for name in names)
        rows.insert(len(BRO), ["**Mean of these eight**", "", score(mean(BRO.values())), *map(score, means)])
    peaks = (max(run["bytes"] for task in settings.tasks for run in results[name, task]) for name in names)
    rows.append(["Peak memory", "", "", *(f"{peak / 1e9:.1f} GB" for peak in peaks)])
    return markdown(["Task", "Steps", "Published", *map(NAMES.__getitem__, names)], rows)


def ablation_table(results: Results, settings: Settings) -> str:
    tasks, rows = settings.tasks, []
    for name in settings.contenders:
        scores = {task: mean(run["return"] for run in results[name, task]) for task in tasks}
        of_dm_control = [scores[task] for task in tasks if task in BRO]
        rows.append([NAMES[name], *map(score, scores.values()), score(mean(of_dm_control) if of_dm_control else None)])
    return markdown(["", *tasks, "Mean on dm_control"], rows)


def draw(results: Results, settings: Settings, file: Path) -> None:
    with styled(2 * (rows := len(settings.tasks) // 4 + 1), 10) as figure:
        *panels, spare = figure.subplots(rows, 4).ravel()[: len(settings.tasks) + 1]
        for axes, task in zip(panels, settings.tasks, strict=True):
            for index, name in enumerate(settings.contenders):
                for number, run in enumerate(results[name, task]):
                    steps, returns = np.reshape(run["curve"], (-1, 2)).T
                    parts = np.unique(np.ceil(steps * 20 / TASKS[task].steps), return_inverse=True)[1]
                    means = (np.bincount(parts, column) / np.bincount(parts) for column in (steps / 1000, returns))
                    axes.plot(*means, ".-", c=f"C{index}", label=None if number else NAMES[name])
            if TASKS[task].published:
                axes.plot(TASKS[task].steps / 1000, TASKS[task].published, "k*", clip_on=False, label="published")
            axes.set(title=task, xlabel="thousand steps", xlim=(0, TASKS[task].steps / 1000))
        panels[0].set_ylabel("return while learning")
        spare.legend(*panels[0].get_legend_handles_labels(), loc="center")
        spare.axis("off")
        save(figure, file)


def main(argv: list[str]) -> None:
    if argv[:1] == ["peer"]:
        return train_peer(*argv[1:])
    parser = Parser("python scripts/benchmark_tasks.py", __doc__)
    parser.add_settings(Settings)
    settings = settings_from(Settings, parser.read(argv))
    (top := Path(settings.output_dir)).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(settings.num_workers) as pool:
        jobs = {
            (name, task, seed): pool.submit(measure, name, task, seed, top)
            for seed, name, task in product(settings.seeds, settings.contenders, settings.tasks)
        }
    results: Results = {}
    for (name, task, _), job in jobs.items():
        results.setdefault((name, task), []).append(job.result())
    ablation = any(name in ONLINE_PARTS for name in settings.contenders)
    text = (ablation_table if ablation else table)(results, settings)
    if settings.write:
        rewrite("docs/online.md", "ablation" if ablation else "tasks", text)
    else:
        print(text)
    draw(results, settings, ROOT / "docs/figures/tasks.png" if settings.write and not ablation else top / "curves.png")


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
