"""Any Gymnasium environment with Boxes for spaces, as flat float64 arrays and whole paths."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, TimeLimit

from koopmanrl.core.arrays import Array, as_floats, require_finite
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import draw_seed, stream
from koopmanrl.data.exploration import wandering
from koopmanrl.data.observations import boxes, flattened, layout_of
from koopmanrl.data.offer import Offer
from koopmanrl.data.transitions import Transitions
from koopmanrl.environments import BENCHMARKS
from koopmanrl.environments.base import System

# States (paths, n) and the number of steps that those paths have taken -> actions (paths, m).
Controller = Callable[[Array, int], Array]

_TRANSPARENT_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, TimeLimit)
_LONGEST_PROBE, _USUAL_LIMIT = 5000, 1000  # steps, for an environment that declares no time limit


class Simulator:
    """What an agent may know of an environment: sizes, bounds, the time step, the cost and transitions."""

    def __init__(self, env: gymnasium.Env) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"env must be one gymnasium.Env or an id, not a {type(env).__name__}.")
        self.env = env
        self._actions, self.layout = _action_box(env.action_space), layout_of(env.observation_space)
        limits = [[box.low.ravel(), box.high.ravel()] for _, box in boxes(env.observation_space)]
        self.state_limits = np.hstack(limits, dtype=np.float64)
        self.state_size = self.state_limits.shape[1]
        self.low, self.high = (bound.astype(np.float64).ravel() for bound in (self._actions.low, self._actions.high))
        if not (np.isfinite(self.low).all() and np.isfinite(self.high).all() and (self.low < self.high).all()):
            raise InputError(
                f"every action needs finite bounds with low < high, but the action space is {self._actions}. "
                "Set action_space = gymnasium.spaces.Box(low, high) to the limits of your actuators."
            )
        self.action_size = len(self.low)
        self.dt = self._time_step()
        # A wrapper may change units or rewards, and then what the inner environment says of itself no longer holds.
        self.wrapped = any(map(_may_alter, _wrappers(env)))
        inner = env.unwrapped
        pristine = not self.wrapped and type(inner) in BENCHMARKS.values()
        self.system = inner if pristine and isinstance(inner, System) else None
        self.offer = _outermost_offer(env)
        self.draws_noise = self.system is not None and self.system.noise_size > 0  # or has been seen to, in a step
        self.steps_taken = 0  # through `step`
        self.probe: Transitions | None = None  # the episode that showed the time limit, where none is declared

    @cached_property
    def episode_steps(self) -> int:
        if limit := _time_limit(self.env):
            return limit
        rng = stream(0, "probe")
        self.probe = self.path(self.following(wandering(_LONGEST_PROBE, self.action_size, rng)), _LONGEST_PROBE, rng)
        if len(self.probe) == _LONGEST_PROBE and not self.ended:
            raise InputError(
                f"the environment has no time limit, and its episode did not end within {_LONGEST_PROBE:,} steps. "
                "Register it with max_episode_steps=N, or wrap it in gymnasium.wrappers.TimeLimit(env, N)."
            )
        # A termination says nothing of how long a better controller may go on.
        return max(len(self.probe), _USUAL_LIMIT) if self.probe.terminated[-1] else len(self.probe)

    def following(self, actions: Array, policy: Controller | None = None) -> Controller:
        """The actions (steps, m) in turn, in units of the half range, about the middle or about a policy's own."""
        middle, half = (self.high + self.low) / 2, (self.high - self.low) / 2
        return lambda x, step: (policy(x, step) if policy else middle[None]) + half * actions[step]

    def attribute(self, name: str) -> Any:
        """An optional attribute of the environment, found through its wrappers."""
        try:
            return self.env.get_wrapper_attr(name)
        except AttributeError:
            return None

    def _time_step(self) -> float:
        dt = self.attribute("dt")
        if dt is None:
            return 1.0
        if np.ndim(dt) or not as_floats("the environment's dt", dt) > 0:
            raise InputError(f"the environment's dt must be one positive number, not {dt!r}.")
        return float(dt)

    def reset(self, seed: int, state: Array | None = None) -> Array:
        observation, _ = (
            self.env.reset(seed=seed) if state is None else self.env.reset(seed=seed, options={"state": state})
        )
        return self._observed(observation)

    def step(self, u: Array) -> tuple[Array, float, bool, bool]:
        """The next state, the reward, and whether the episode was terminated or truncated."""
        action = u.astype(self._actions.dtype).reshape(self._actions.shape)
        if len(outcome := self.env.step(action)) != 5:
            raise InputError("the environment's step must return (observation, reward, terminated, truncated, info).")
        observation, reward, terminated, truncated, _ = outcome
        self.steps_taken += 1
        reward = np.asarray(reward, np.float64).item()
        require_finite("the environment's reward", reward)
        return self._observed(observation), reward, bool(terminated), bool(truncated)

    def _observed(self, observation: Any) -> Array:
        if self.layout:
            observation = flattened(observation, self.layout)
        x = np.array(observation, np.float64).ravel()  # a copy: the environment may reuse its array
        if len(x) != self.state_size:
            raise InputError(f"the environment gave {len(x)} observations, but its space has {self.state_size}.")
        require_finite("the environment's state", x)
        return x

    def starts(self, count: int, rng: np.random.Generator) -> Array:
        """First states of `count` episodes, none of which takes a step."""
        if self.system is not None:
            return rng.uniform(self.system.start_low, self.system.start_high, (count, self.state_size))
        return np.array([self.reset(draw_seed(rng)) for _ in range(count)])

    def random_paths(self, paths: int, steps: int, rng: np.random.Generator) -> Transitions:
        """`paths` × `steps` transitions under uniformly random actions."""
        return self.collect(
            lambda x, _: rng.uniform(self.low, self.high, (len(x), self.action_size)), paths, steps, rng
        )

    def collect(self, controller: Controller, paths: int, steps: int, rng: np.random.Generator) -> Transitions:
        """Exactly `paths` × `steps` transitions in paths of at most `steps`, more paths if some end early."""
        if self.system is not None:
            return run_side_by_side(self.system, controller, self.starts(paths, rng), steps, rng)
        parts, left = [], paths * steps
        while left:
            parts.append(self.path(controller, min(steps, left), rng))
            left -= len(parts[-1])
        return Transitions.join(parts)

    def episodes(self, controller: Controller, count: int, rng: np.random.Generator) -> Transitions:
        """`count` whole episodes."""
        if self.system is not None:
            return self.collect(controller, count, self.episode_steps, rng)
        return Transitions.join([self.path(controller, self.episode_steps, rng) for _ in range(count)])

    def path(
        self, controller: Controller, steps: int, rng: np.random.Generator, limits: Mapping[int, float] | None = None
    ) -> Transitions:
        """From a reset, for at most `steps`. Afterwards `ended` says whether the environment ended the episode.

        `limits` cuts it after any of those numbers of steps, if minus its return so far is not below that limit.
        """
        x, rows, cost, limits = self.reset(draw_seed(rng)), [], 0.0, limits or {}
        drawn = self._drawn()
        for step in range(steps):
            u = np.clip(controller(x[None], step)[0], self.low, self.high)
            require_finite("the policy's action", u)
            u = u.astype(self._actions.dtype).astype(np.float64)  # what the environment really receives
            x_next, reward, terminated, truncated = self.step(u)
            rows.append((x, u, x_next, -reward, terminated, step == 0))
            x, cost = x_next, cost - reward
            self.ended = terminated or truncated
            if self.ended or cost >= limits.get(step + 1, np.inf):
                break
        self.draws_noise |= self._drawn() != drawn
        return Transitions(*(np.array(column) for column in zip(*rows, strict=True)))

    def _drawn(self) -> bytes:
        """The state of the environment's own generator, whichever kind that is."""
        return pickle.dumps(self.env.unwrapped.np_random)


def run_side_by_side(
    system: System, controller: Controller, starts: Array, steps: int, rng: np.random.Generator
) -> Transitions:
    """Paths of a benchmark from `starts` (paths, n), all at once."""
    paths, size = starts.shape
    x, u = np.empty((steps + 1, paths, size)), np.empty((steps, paths, 1))
    x[0] = starts
    with np.errstate(over="ignore", invalid="ignore"):
        for step in range(steps):
            u[step] = controller(x[step], step).clip(-system.action_bound, system.action_bound)
            noise = rng.standard_normal((paths, system.noise_size))
            lane = 0 if paths == 1 else slice(None)  # one state steps faster than a batch of one
            x[step + 1] = system.dynamics(x[step, lane], u[step, lane], noise[lane])
        before, action, after = (part.swapaxes(0, 1).reshape(paths * steps, -1) for part in (x[:-1], u, x[1:]))
        cost = system.cost(before, action)
    require_finite("the environment's state or the policy's action", x, cost)
    first = np.arange(paths * steps) % steps == 0
    return Transitions(before, action, after, cost, np.zeros_like(first), first)


def _wrappers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _may_alter(layer: gymnasium.Env) -> bool:
    return type(layer) not in _TRANSPARENT_WRAPPERS


def _outermost_offer(env: gymnasium.Env) -> Offer | None:
    layers = [*_wrappers(env), env.unwrapped]
    for depth, layer in enumerate(layers):
        if callable(getattr(layer, "cost", None)):
            return Offer(layer, hidden=any(map(_may_alter, layers[:depth])))
    return None


def _action_box(space: gymnasium.Space) -> gymnasium.spaces.Box:
    if isinstance(space, gymnasium.spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return space
    raise InputError(
        f"the action space must be a continuous Box, not {space}. "
        "Give it continuous actions, as with gymnasium.wrappers.TransformAction and a Box of floats."
    )


def _time_limit(env: gymnasium.Env) -> int | None:
    # Gymnasium has no public name for the limit of an environment that was not registered.
    limits = [each._max_episode_steps for each in _wrappers(env) if isinstance(each, TimeLimit)]  # noqa: SLF001
    if limits:
        return int(min(limits))
    return env.unwrapped.episode_steps if isinstance(env.unwrapped, System) else None
