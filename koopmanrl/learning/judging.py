"""How good a policy is, according to the model."""

from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import stream
from koopmanrl.learning.world import Act, World
from koopmanrl.models.dynamics import Tape

_CHUNK = 50  # steps that are imagined between looks at which paths have settled
_MAX_CHUNKS, _NOISY_CHUNKS = 20, 8  # after so many, the rest of an episode is extrapolated
_SETTLED = 1e-4  # of the mean cost so far: a path whose future is known to within this is dropped
_DEAR, _PICKS = 512, 4  # dear states are drawn from so many of each path and chunk


class Verdict(NamedTuple):
    cost: float  # of an episode, averaged over the starts
    dear_states: Array  # (n, count), drawn in proportion to the cost that is run up there


def judge(world: World, act: Act, starts: Array, discount: float = 1.0) -> Verdict:
    """Imagine an episode from every start (n, count), always under the same noise.

    A path is dropped once its cost per step has settled, and the rest of its episode is extrapolated.
    """
    noise, picking, noisy = stream(0, "judging"), stream(0, "picking"), world.dynamics.noisy
    z, count, left = starts, starts.shape[1], world.task.episode_steps
    alive, last_rate = np.ones(count), np.full(count, np.inf)
    total, typical = 0.0, 0.0  # the mean over the starts of the cost so far, and of its size
    seen, shares = [], []
    chunks = _NOISY_CHUNKS if noisy else _MAX_CHUNKS
    for chunk in range(chunks):
        tape = world.roll(act, z, min(_CHUNK, left), noise)
        costs, alive = _expected_costs(world, tape, alive)
        costs *= discount ** (chunk * _CHUNK + np.arange(len(costs)))[:, None]
        left -= len(costs)
        total += costs.sum() / count
        typical += np.abs(costs).sum() / count

        rate = costs.mean(axis=0)
        # A path that falls by a steady factor has a geometric tail; any other goes on at its present rate.
        falling = (rate > 0) & (rate < last_rate) & (not noisy)
        tail = _tail(rate, np.where(falling, rate / last_rate, discount**_CHUNK), left)
        doubt = np.minimum(np.abs(rate - last_rate) * left, np.abs(tail) + np.abs(rate) * _CHUNK)
        over = np.full(len(rate), chunk == chunks - 1 or left == 0)
        if chunk > 0 and not noisy:
            over |= doubt < _SETTLED * typical
        total += tail[over].sum() / count

        steps, paths = picking.integers(len(costs), size=(_PICKS, len(rate))), np.arange(len(rate))
        seen.append(tape.states[steps, :, paths].reshape(-1, world.n))
        shares.append((np.abs(costs[steps, paths]) + np.where(over, np.abs(tail) / _CHUNK, 0)).ravel())
        if over.all():
            break
        z, alive, last_rate = np.ascontiguousarray(tape.states[-1][:, ~over]), alive[~over], rate[~over]
    if not np.isfinite(total):
        return Verdict(np.inf, picking.choice(starts, _DEAR, axis=1))

    length = (discount ** np.arange(world.task.episode_steps)).sum() if discount < 1 else world.task.episode_steps
    share = np.concatenate(shares) + np.finfo(float).tiny
    dear = picking.choice(np.concatenate(seen), _DEAR, p=share / share.sum())
    cost = (total + world.objective.offset * length) * world.objective.scale
    return Verdict(float(cost), np.ascontiguousarray(dear.T))


def _expected_costs(world: World, tape: Tape, alive: Array) -> tuple[Array, Array]:
    """Those of the tape's steps, given the chance `alive` that each path has got this far; and that chance after it."""
    objective = world.objective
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
    return np.asarray(rate * _CHUNK * factor * -np.expm1(steps / _CHUNK * np.log(factor)) / (1 - factor))
