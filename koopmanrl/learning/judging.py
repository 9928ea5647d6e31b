"""How good a policy is, according to the model."""

from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import stream
from koopmanrl.learning.world import Act, World

_CHUNK, _MAX_CHUNKS, _NOISY_CHUNKS = 50, 20, 8
_DEAR = 512
_SETTLED = 1e-4  # of the mean cost so far


class Verdict(NamedTuple):
    cost: float  # of an episode, averaged over the starts
    dear_states: Array  # (n, count), drawn in proportion to the cost that is run up there
    stuck_states: Array  # (n, a few), where paths ended that never got cheap


def judge(world: World, act: Act, z: Array, discount: float = 1.0) -> Verdict:
    """Imagine an episode from every start, always under the same noise.

    A path is dropped once its cost per step has settled, and the rest of its episode is extrapolated.
    """
    noise, picking, objective, noisy = stream(0, "judging"), stream(0, "picking"), world.objective, world.dynamics.noisy
    starts, stuck = z.shape[1], z[:, :0]
    alive, before = np.ones(starts), np.full(starts, np.inf)
    total, size, left, seen, shares = 0.0, 0.0, world.episode_steps, [], []
    chunks = _NOISY_CHUNKS if noisy else _MAX_CHUNKS
    steady = discount**_CHUNK
    for chunk in range(chunks):
        tape = world.roll(act, z, min(_CHUNK, left), noise)
        costs = objective.costs(tape.states[:-1], tape.actions)[0].astype(np.float64)
        if objective.hazard is not None:
            survival = objective.survival(tape.states[1:])[0]
            reached = alive * np.vstack([np.ones_like(alive), survival.cumprod(axis=0)])
            costs = reached[:-1] * (costs + objective.offset + (1 - survival) * objective.ending) - objective.offset
            alive = reached[-1]
        costs *= discount ** (chunk * _CHUNK + np.arange(len(costs)))[:, None]
        left, rate = left - len(costs), costs.mean(axis=0)
        total, size = total + costs.sum(), size + np.abs(costs).sum()
        # A path that falls by a steady factor has a geometric tail; any other goes on at its present rate.
        factor = np.where((rate > 0) & (rate < before) & (not noisy), rate / before, steady).clip(1e-9, 1 - 1e-9)
        tail = rate * _CHUNK * factor * -np.expm1(left / _CHUNK * np.log(factor)) / (1 - factor)
        settled = (
            np.minimum(np.abs(rate - before) * left, np.abs(tail) + np.abs(rate) * _CHUNK) < _SETTLED * size / starts
        )
        over = (settled & (chunk > 0) & (not noisy)) | (chunk == chunks - 1) | (left == 0)
        total += tail[over].sum()
        ends = tape.states[-1]
        inside = ((ends > world.dynamics.limits[0, :, None]) & (ends < world.dynamics.limits[1, :, None])).all(axis=0)
        stuck = np.hstack([stuck, ends[:, over & inside & (tail > size / starts) & (not noisy)]])
        steps, lanes = picking.integers(len(costs), size=(4, len(rate))), np.arange(len(rate))
        seen.append(tape.states[steps, :, lanes].reshape(-1, world.n))
        shares.append((np.abs(costs[steps, lanes]) + over * np.abs(tail) / _CHUNK).ravel())
        if over.all():
            break
        z, alive, before = np.ascontiguousarray(tape.states[-1][:, ~over]), alive[~over], rate[~over]
    if not np.isfinite(total):
        return Verdict(np.inf, world.starts[:, picking.integers(starts, size=_DEAR)], stuck[:, :0])
    length = world.episode_steps if discount == 1 else (1 - discount**world.episode_steps) / (1 - discount)
    share = np.concatenate(shares) + 1e-30
    dear = picking.choice(np.concatenate(seen), _DEAR, p=share / share.sum())
    return Verdict(
        float((total / starts + objective.offset * length) * objective.scale),
        np.ascontiguousarray(dear.T),
        stuck[:, picking.permutation(stuck.shape[1])][:, :4],
    )
