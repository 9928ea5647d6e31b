"""Which tensors the t-SNE study fits, and their fitting."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from koopmanrl._core.arrays import Array
from koopmanrl._core.errors import DivergedError, InputError
from koopmanrl._core.seeds import stream
from koopmanrl.control._identification import new_tensor
from koopmanrl.control._settings import TensorSettings
from koopmanrl.data._simulator import Simulator
from koopmanrl.environments._making import make_env
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor._least_squares import Problem, factorise, solve
from koopmanrl.koopman_tensor._tensor import as_tensor, tensor_problem
from koopmanrl_utils._tsne_tensors import TensorSet

_ORDERS = list(product(range(1, 5), range(1, 5)))
_POOL = (110, 550)  # the paths and steps from which inferred_layout takes all its data


class Fit(NamedTuple):
    state_order: int
    action_order: int
    num_paths: int
    num_steps_per_path: int
    seed: int
    grid: str


def batches(layout: str, tuned: TensorSettings, seeds: Sequence[int]) -> list[list[Fit]]:
    """The fits of one system, in groups that each share their data."""
    if layout == "orders":
        budget = (tuned.num_paths, tuned.num_steps_per_path)
        return [[Fit(*orders, *budget, seed, "tuned") for orders in _ORDERS] for seed in seeds]
    return [
        [Fit(2, 2, *size, seeds[0], "first_paths") for size in product(range(10, 111, 10), range(50, 551, 50))]
        + [Fit(2, 2, *size, seeds[0], "last_paths") for size in product(range(20, 101, 20), range(100, 501, 100))],
        [Fit(*orders, 100, 300, seeds[0], "orders") for orders in _ORDERS[:-1]],
    ]


def fit_batch(env_id: str, settings: TensorSettings, system_seed: int | None, fits: list[Fit]) -> TensorSet:
    seed = fits[0].seed
    simulator = Simulator(make_env(env_id, seed if system_seed is None else system_seed))
    pool = (fits[0].num_paths, fits[0].num_steps_per_path) if fits[0].grid == "tuned" else _POOL
    data = simulator.random_paths(*pool, stream(seed, "identification"))

    @cache
    def lifted() -> list[Array]:
        whole = tensor_problem(Monomials(2), Monomials(2), data.x, data.u, data.x_next).block(slice(None))
        return [np.ascontiguousarray(part) for part in whole]

    def tensor(fit: Fit) -> Array:
        paths = slice(-fit.num_paths, None) if fit.grid == "last_paths" else slice(fit.num_paths)
        rows = np.arange(len(data)).reshape(pool)[paths, : fit.num_steps_per_path].ravel()
        if settings.regressor == "ols" and fit[:2] == (2, 2):  # most are, and lifting takes longer than solving
            design, targets = lifted()
            problem = Problem(len(rows), design.shape[1], lambda i: (design.take(rows[i], 0), targets.take(rows[i], 0)))
            return as_tensor(solve(problem, factorise(problem), settings.lstsq_driver))
        part, phi, psi = data[rows], Monomials(fit.state_order), Monomials(fit.action_order)
        try:
            return new_tensor(settings, phi, psi).fit(part.x, part.u, part.x_next).K
        except InputError as error:
            raise DivergedError(f"{env_id}, orders {fit[:2]}, {fit.num_paths} paths: {error}") from None

    return TensorSet.of_benchmark(env_id, [tensor(fit) for fit in fits], [fit._asdict() for fit in fits])
