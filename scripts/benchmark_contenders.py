"""One contender of benchmark.py. For each line on standard input it works once, and prints the seconds per unit."""

import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np

import koopmanrl
from koopmanrl.data.simulator import Simulator
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials
from koopmanrl.registry import find_algorithm
from koopmanrl.runs.config import resolve

Work = tuple[Callable[[], object], int]  # what to time, and how many units that is
STEPS = 100


def peer(name: str) -> Any:
    """SAC at its defaults, past the steps that precede training."""
    library = import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[name])
    return library.SAC("MlpPolicy", gymnasium.make("LinearSystem-v0"), seed=1).learn(110)


def floor() -> None:
    """The 256³ products of one published step, alone and dense: 3 for w, 6 for the critics, 8 for the actor and α."""
    left, right, out = np.random.default_rng(0).random((3, 256, 256), np.float32)
    for _ in range(17 * STEPS):
        np.matmul(left, right, out=out)


def step(name: str) -> Work:
    """Acting, stepping the environment, storing and updating."""
    if name == "floor":
        return floor, STEPS
    if name != "sakc":
        model = peer(name)
        return lambda: model.learn(STEPS, reset_num_timesteps=False), STEPS
    agent = find_algorithm("sakc")
    learner = agent.build(resolve(agent, {"preset": "paper"}), Simulator(gymnasium.make("LinearSystem-v0")))

    def advance(steps: int = STEPS) -> None:
        stop = learner.done + steps
        while learner.done < stop:
            learner.advance()

    advance(5000)
    return advance, STEPS


def act(name: str, preset: str = "default") -> Work:
    x = np.array([1.0, 2.0, 3.0])
    if name == "sb3":
        model = peer(name)
        return lambda: [model.predict(x, deterministic=True) for _ in range(1000)], 1000
    # Lorenz gives the largest policies.
    policy = koopmanrl.train(name, "Lorenz-v0", preset=preset, total_timesteps=1000).policy
    return lambda: [policy.act(x) for _ in range(1000)], 1000


def fit(name: str, state_order: str, action_order: str) -> Work:
    """100,000 rows of the fluid flow. pykoop's bilinear lifting of both dictionaries has the tensor's regressors."""
    data = Simulator(gymnasium.make("FluidFlow-v0")).random_paths(100, 1000, np.random.default_rng(0))
    orders = int(state_order), int(action_order)
    if name == "ours":
        return lambda: KoopmanTensor(*map(Monomials, orders)).fit(data.x, data.u, data.x_next), 1
    import pykoop

    def pipeline() -> Any:
        states, actions = ([(f"m{i}", pykoop.PolynomialLiftingFn(order=k))] for i, k in enumerate(orders))
        split = pykoop.SplitPipeline(lifting_functions_state=states, lifting_functions_input=actions)
        lifts = [("split", split), ("products", pykoop.BilinearInputLiftingFn()), ("one", pykoop.ConstantLiftingFn())]
        return pykoop.KoopmanPipeline(lifts, pykoop.Edmd()).fit(table, n_inputs=1, episode_feature=True)

    table = np.c_[data.path, data.x, data.u]
    assert pipeline().n_features_out_ - 1 == Monomials(orders[0]).size(3) * (orders[1] + 1)
    return pipeline, 1


def scale(count: str) -> Work:
    """The fluid flow at orders (2, 2). The data is gathered in pieces, so that the peak is the data plus the fit."""
    rows, simulator, rng = int(count), Simulator(gymnasium.make("FluidFlow-v0")), np.random.default_rng(0)
    x, u, x_next = np.empty((rows, 3)), np.empty((rows, 1)), np.empty((rows, 3))
    for piece in (slice(start, start + 100_000) for start in range(0, rows, 100_000)):
        data = simulator.random_paths(500, 200, rng)
        x[piece], u[piece], x_next[piece] = data.x, data.u, data.x_next
    return lambda: KoopmanTensor(Monomials(2), Monomials(2)).fit(x, u, x_next), rows


def main(kind: str, *arguments: str) -> None:
    kinds: dict[str, Callable[..., Work]] = {"step": step, "act": act, "fit": fit, "scale": scale}
    prepared = None
    for _ in sys.stdin:
        with redirect_stdout(sys.stderr):
            work, units = prepared = prepared or kinds[kind](*arguments)
            started = time.perf_counter()
            work()
        print((time.perf_counter() - started) / units, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
