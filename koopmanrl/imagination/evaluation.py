"""How good a policy is, according to the model."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import stream
from koopmanrl.imagination.dynamics import Act, Dynamics, Tape
from koopmanrl.tasks.objective import Objective

_CHUNK = 50  # steps that are imagined between looks at which paths have settled
# After so many chunks, the rest of an episode is extrapolated.
_MAX_CHUNKS = 20
_MAX_NOISY_CHUNKS = 8
_SETTLED = 1e-4  # of the mean cost so far: a path whose future is known to within this is dropped


def expected_cost(
    dynamics: Dynamics, objective: Objective, act: Act, z: Array, steps: int, discount: float, whole: bool
) -> float:
    """The mean cost of an imagined episode of so many steps from each state z (n, count), always under the same noise.

    A path is dropped once its cost per step has settled, and the rest of its episode is extrapolated. That is not
    so if the episodes must be `whole`.
    """
    rng = stream(0, "judging")
    count = z.shape[1]
    left = steps
    alive = np.ones(count)
    last_rate = np.full(count, np.inf)
    total = 0.0  # the mean over the starts of the cost so far
    magnitude = 0.0  # and of its absolute values
    chunks = _MAX_NOISY_CHUNKS if dynamics.noisy else _MAX_CHUNKS
    for chunk in range(chunks):
        tape = dynamics.rollout(act, z, left if whole else min(_CHUNK, left), rng)
        costs, alive = _expected_costs(objective, tape, alive)
        costs *= discount ** (chunk * _CHUNK + np.arange(len(costs)))[:, None]
        left -= len(costs)
        total += costs.sum() / count
        magnitude += np.abs(costs).sum() / count

        rate = costs.mean(axis=0)
        # A path that falls by a steady factor has a geometric tail; any other goes on at its present rate.
        falling = (rate > 0) & (rate < last_rate) & (not dynamics.noisy)
        tail = _tail(rate, np.where(falling, rate / last_rate, discount**_CHUNK), left)
        over = np.full(len(rate), chunk == chunks - 1 or left == 0)
        if chunk > 0 and not dynamics.noisy:
            uncertainty = np.minimum(np.abs(rate - last_rate) * left, np.abs(tail) + np.abs(rate) * _CHUNK)
            over |= uncertainty < _SETTLED * magnitude
        total += tail[over].sum() / count

        if over.all():
            break
        z = np.ascontiguousarray(tape.states[-1][:, ~over])
        alive = alive[~over]
        last_rate = rate[~over]
    if not np.isfinite(total):
        return np.inf
    return float((total + objective.offset * (discount ** np.arange(steps)).sum()) * objective.scale)


def _expected_costs(objective: Objective, tape: Tape, alive: Array) -> tuple[Array, Array]:
    """Those of the tape's steps, given the chance `alive` that each path has got this far; and that chance after it."""
    costs = objective.costs(tape.states[:-1], tape.actions).astype(np.float64)
    if not objective.terminates:
        return costs, alive
    survival = objective.survival(tape.states[1:])[0]
    reached = np.vstack([alive, survival]).cumprod(axis=0)
    whole = costs + objective.offset + (1 - survival) * objective.ending
    return reached[:-1] * whole - objective.offset, reached[-1]


def _tail(rate: Array, factor: Array, steps: int) -> Array:
    """The cost of so many more steps, if their rate changes by `factor` from chunk to chunk."""
    factor = factor.clip(1e-9, 1 - 1e-9)
    return rate * _CHUNK * factor * -np.expm1(steps / _CHUNK * np.log(factor)) / (1 - factor)
