"""Which tensors the t-SNE study fits, and their fitting."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from koopmanrl.agents.settings import TensorSettings
from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import DivergedError, InputError
from koopmanrl.core.seeds import stream
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.environments.making import make_env
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.least_squares import Problem, factorise, solve
from koopmanrl.koopman_tensor.tensor import as_tensor, tensor_problem
from koopmanrl.training.identification import new_tensor
from koopmanrl_utils.studies.tsne_tensors import TensorSet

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
        return [[Fit(i, j, *budget, seed, "tuned") for i, j in _ORDERS] for seed in seeds]
    return [
        [Fit(2, 2, *size, seeds[0], "first_paths") for size in product(range(10, 111, 10), range(50, 551, 50))]
        + [Fit(2, 2, *size, seeds[0], "last_paths") for size in product(range(20, 101, 20), range(100, 501, 100))],
        [Fit(i, j, 100, 300, seeds[0], "orders") for i, j in _ORDERS[:-1]],
    ]


def fit_batch(env_id: str, settings: TensorSettings, system_seed: int | None, fits: list[Fit]) -> TensorSet:
    seed = fits[0].seed
    simulator = Simulator(make_env(env_id, seed if system_seed is None else system_seed))
    pool = (fits[0].num_paths, fits[0].num_steps_per_path) if fits[0].grid == "tuned" else _POOL
    data = simulator.random_paths(*pool, stream(seed, "identification"))
    rows = np.arange(len(data)).reshape(pool)

    def tensor(fit: Fit) -> Array:
        part = data[_window(rows, fit).ravel()]
        unfitted = new_tensor(settings, Monomials(fit.state_order), Monomials(fit.action_order))
        try:
            return unfitted.fit(part.x, part.u, part.x_next).K
        except InputError as error:
            raise DivergedError(f"{env_id}, orders {fit[:2]}, {fit.num_paths} paths: {error}") from None

    tensors = _by_ols(data, rows, fits, settings.lstsq_driver) if settings.regressor == "ols" else map(tensor, fits)
    return TensorSet.of_benchmark(env_id, list(tensors), [fit._asdict() for fit in fits])


def _window(rows: Array, fit: Fit) -> Array:
    """The fit's share of the row numbers (paths, steps)."""
    paths = slice(-fit.num_paths, None) if fit.grid == "last_paths" else slice(fit.num_paths)
    return rows[paths, : fit.num_steps_per_path]


def _by_ols(data: Transitions, rows: Array, fits: list[Fit], driver: str) -> Iterator[Array]:
    """All fits from one pass over the data, which is cut into tiles of paths × steps that no fit divides.

    The triangular factor of a tile's [Z, Y] poses the same least-squares problem in far fewer rows, and the problem of
    lower orders is a choice of its columns.
    """
    phi, psi = Monomials(max(fit.state_order for fit in fits)), Monomials(max(fit.action_order for fit in fits))
    paths, steps = math.gcd(*(fit.num_paths for fit in fits)), math.gcd(*(fit.num_steps_per_path for fit in fits))
    n = data.x.shape[1]
    columns = np.arange((psi.size(1) + 1) * phi.size(n)).reshape(-1, phi.size(n))  # Y's are the last line
    triangles: dict[int, Array] = {}  # by the tile's first row

    def triangle(tile: Array) -> Array:
        if tile[0, 0] not in triangles:
            part = data[tile.ravel()]
            lifted = tensor_problem(phi, psi, part.x, part.u, part.x_next).block(slice(None))
            triangles[tile[0, 0]] = np.asarray(np.linalg.qr(np.hstack(lifted), mode="r"))
        return triangles[tile[0, 0]]

    for fit in fits:
        window, size = _window(rows, fit), Monomials(fit.state_order).size(n)
        corners = product(range(0, fit.num_paths, paths), range(0, fit.num_steps_per_path, steps))
        stack = np.vstack([triangle(window[i : i + paths, j : j + steps]) for i, j in corners])
        problem = Problem.of(stack[:, columns[: fit.action_order + 1, :size].ravel()], stack[:, columns[-1, :size]])
        yield as_tensor(solve(problem, factorise(problem), driver))
