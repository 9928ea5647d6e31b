"""How good a policy is, according to the model."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import stream
from koopmanrl.imagination.dynamics import Tape
from koopmanrl.imagination.model_env import Act, ModelEnv

_CHUNK = 50  # steps that are imagined between looks at which paths have settled
_MAX_CHUNKS, _NOISY_CHUNKS = 20, 8  # after so many, the rest of an episode is extrapolated
_SETTLED = 1e-4  # of the mean cost so far: a path whose future is known to within this is dropped


def expected_cost(env: ModelEnv, act: Act, starts: Array, discount: float = 1.0) -> float:
    """The mean cost of an imagined episode from every start (n, count), always under the same noise.

    A path is dropped once its cost per step has settled, and the rest of its episode is extrapolated.
    """
    noise, noisy = stream(0, "judging"), env.dynamics.noisy
    z, count, left = starts, starts.shape[1], env.task.episode_steps
    alive, last_rate = np.ones(count), np.full(count, np.inf)
    total, typical = 0.0, 0.0  # the mean over the starts of the cost so far, and of its size
    chunks = _NOISY_CHUNKS if noisy else _MAX_CHUNKS
    for chunk in range(chunks):
        tape = env.roll(act, z, min(_CHUNK, left), noise)
        costs, alive = _expected_costs(env, tape, alive)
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

        if over.all():
            break
        z, alive, last_rate = np.ascontiguousarray(tape.states[-1][:, ~over]), alive[~over], rate[~over]
    if not np.isfinite(total):
        return np.inf

    length = (discount ** np.arange(env.task.episode_steps)).sum() if discount < 1 else env.task.episode_steps
    return float((total + env.objective.offset * length) * env.objective.scale)


def _expected_costs(env: ModelEnv, tape: Tape, alive: Array) -> tuple[Array, Array]:
    """Those of the tape's steps, given the chance `alive` that each path has got this far; and that chance after it."""
    objective = env.objective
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
