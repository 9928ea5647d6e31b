"""The time of one update of the online actor-critic, beside that of the matrix products in it. Use one thread."""

import timeit
from collections.abc import Iterator
from time import process_time

import numpy as np
from pages import markdown

from koopmanrl.agents.actor_critic import ActorCritic, Hyperparameters
from koopmanrl.core.arrays import Array
from koopmanrl.data.decisions import Decisions
from koopmanrl.networks.network import Network
from koopmanrl.soft_actor_koopman_critic.policy_gradient import pathwise_gradient

SIZES = ((5, 1), (17, 6), (100, 20))  # states and actions
UPDATES, REPEATS = 200, 5
Product = tuple[Array, Array]


def products(network: Network, batch: int, forward: int, descents: int, to_input: int) -> Iterator[Product]:
    """Of so many forward passes, steps of its optimiser, and gradients at its input."""
    for layer, weights in enumerate(network.weights):
        members, rows, columns = weights.shape
        shapes = ((columns, batch), (rows, batch), (rows, rows), (columns, columns))
        inputs, sums, left, right = (np.ones((members, *shape), np.float32) for shape in shapes)
        yield from [(weights, inputs)] * forward
        yield from [(sums, inputs.mT), *[(left, weights), (weights, right)] * 2] * descents
        if rows > 1:  # else it is no product of matrices
            yield from [(weights.mT, sums)] * (to_input + descents * (layer > 0))


def row(n: int, m: int) -> list[str]:
    rng, hyper = np.random.default_rng(0), Hyperparameters()
    agent = ActorCritic(n, m, hyper, pathwise_gradient, rng)
    shapes = ((n, 5000), (m, 5000), (n, 5000), 5000, 5000)
    real, backups = Decisions(*(rng.random(shape, np.float32) for shape in shapes)), hyper.critic_updates
    pairs = [
        *products(agent.critic.network, hyper.batch_size, 2 * backups + 1, backups, 1),
        *products(agent.actor, hyper.batch_size, backups + 1, 1, 0),
    ]

    def updates() -> None:
        agent.improve(real, None, 0.98, np.ones(UPDATES), rng)  # type: ignore[arg-type]  # it trusts no model yet

    def multiplications() -> None:
        for _ in range(UPDATES):
            for left, right in pairs:
                np.matmul(left, right)

    whole, dense = (
        min(timeit.repeat(work, timer=process_time, number=1, repeat=REPEATS)) / UPDATES
        for work in (updates, multiplications)
    )
    return [f"{n}, {m}", f"{1000 * whole:.1f} ms", f"{1000 * dense:.1f} ms", f"{whole / dense:.1f}"]


if __name__ == "__main__":
    print(markdown(["States, actions", "Update", "Its products", "Ratio"], [row(*size) for size in SIZES]))
