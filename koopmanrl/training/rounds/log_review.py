"""Checks of a controller from logs, in the model: where its paths go, and where they settle."""

from collections.abc import Sequence

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import warn
from koopmanrl.core.seeds import stream
from koopmanrl.imagination.dynamics import Act
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.training.log_goal import LogGoal

_REVIEWED_STEPS = 500
_OUTSIDE = 0.05  # the share of imagined paths that may leave the logged range
_SETTLING_STEPS = 1000
_STILL = 1e-3  # a step of this size counts as none, in the units of the states
_DIVERGED = 10.0  # likewise: a state so far out has run away
_ON_TARGET = 0.02  # of the logged range


def warn_of_extrapolation(env: ModelEnv, act: Act, n: int, names: Sequence[str], covered: Array) -> None:
    """`names` and the box `covered` (2, n + m) are of the n measured states, and then of the actions."""
    tape = env.dynamics.rollout(act, env.starts, min(env.task.episode_steps, _REVIEWED_STEPS), stream(0, "review"))
    paths = np.dstack([env.states.undo(tape.states[1:].mT)[..., :n], env.actions.undo(tape.actions.mT)])
    shares = ((paths < covered[0]) | (paths > covered[1])).any(axis=0).mean(axis=0)
    for name, share, low, high in zip(names, shares, *covered, strict=True):
        if share > _OUTSIDE:
            warn(
                f"the controller leaves the region that the logs cover: in the model, {share:.0%} of its paths "
                f"take {name!r} outside {low:.4g} to {high:.4g}. Record more data there before you trust it."
            )


def closed_loop_steady_state(env: ModelEnv, act: Act, n: int) -> Array | None:
    """The n measured states and the actions at which the loop settles without noise, if it does."""
    z = env.equilibrium[: env.n, None].astype(env.dtype)
    a = np.zeros((env.m, 1), env.dtype)
    for step in range(_SETTLING_STEPS):
        act(z, a, step)
        change = env.increment(np.vstack([z, a]).T).T
        z = (z + change).clip(-_DIVERGED, _DIVERGED).astype(env.dtype)
    if np.abs(change).max() < _STILL and np.abs(z).max() < _DIVERGED:
        return np.r_[env.states.undo(z[:, 0])[:n], env.actions.undo(a[:, 0])]
    return None


def warn_of_offset(goal: LogGoal, steady: Array | None, names: Sequence[str], covered: Array, cause: str) -> None:
    """`covered` (2, n) is the logged range of the states, and `cause` is the likely one of an offset."""
    if (target := goal.target) is None:
        return
    weighted = goal.state_weights > 0
    if (weighted & (target != target.clip(*covered))).any():
        warn(f"the target {target.tolist()} lies outside the region that the logs cover.")
    if steady is None:
        warn("in the model, the controller does not come to rest. Try other weights, or `koopmanrl mpc`.")
    elif (off := weighted & (np.abs(steady[: len(target)] - target) > _ON_TARGET * np.ptp(covered, axis=0))).any():
        state = off.argmax()
        warn(
            f"in the model, {names[state]!r} comes to rest at {steady[state]:.4g}, and its target is "
            f"{target[state]:.4g}. {cause}: check it against the actions' bounds and weights."
        )
