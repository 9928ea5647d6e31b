"""A Gymnasium environment, as flat float64 arrays and whole paths."""

import itertools
import math
from collections.abc import Callable
from typing import Any, cast

import gymnasium
import numpy as np

from koopmanrl.core.arrays import Array, as_floats, require_finite
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import draw_seed, stream
from koopmanrl.data.actions import OneHot, as_box, coding_of
from koopmanrl.data.exploration import random_excitation
from koopmanrl.data.link import Answer, Link
from koopmanrl.data.observations import boxes, layout_of
from koopmanrl.data.offer import outermost_offer
from koopmanrl.data.screening import ReadingsFailed, Screen
from koopmanrl.data.transitions import Transitions
from koopmanrl.data.walk import BLIND_STEPS, Walk, lost, with_last_sound
from koopmanrl.environments import BENCHMARKS
from koopmanrl.environments.base import System
from koopmanrl.environments.inspecting import may_alter, time_limit, wrappers

# States (paths, n) and the number of steps that those paths have taken -> actions (paths, m).
Controller = Callable[[Array, int], Array]

_LONGEST_PROBE = 5000  # steps, for an environment that declares no time limit
_USUAL_LIMIT = 1000  # that is assumed if such an episode terminates
_ALIKE = 10  # resets that all give the same state, after which no more are asked for


@checkpointed
class Simulator:
    """What an agent may know of an environment: sizes, bounds, the time step, the cost and transitions."""

    link: Link
    screen: Screen
    wasted: int

    def __init__(self, env: gymnasium.Env) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"env must be one gymnasium.Env or an id, not a {type(env).__name__}.")
        self.env = env
        actions = as_box(env.action_space)
        self.layout = layout_of(env.observation_space)
        limits = [[box.low.ravel(), box.high.ravel()] for _, box in boxes(env.observation_space)]
        self.state_limits = np.hstack(limits, dtype=np.float64)
        self.state_size = self.state_limits.shape[1]
        self.low = actions.low.astype(float).ravel()
        self.high = actions.high.astype(float).ravel()
        if not (actions.is_bounded() and (self.low < self.high).all()):
            raise InputError(
                f"every action needs finite bounds with low < high, but the action space is {env.action_space}. "
                "Set action_space = gymnasium.spaces.Box(low, high) to the limits of your actuators."
            )
        self.action_size = len(self.low)
        self.discrete = bool(np.issubdtype(actions.dtype, np.integer))
        self.coding = coding_of(self.low, self.high, self.discrete)
        self.dt = self._time_step()
        # A wrapper may change units or rewards, and then what the inner environment says of itself no longer holds.
        self.wrapped = any(map(may_alter, wrappers(env)))
        pristine = not self.wrapped and type(env.unwrapped) in BENCHMARKS.values()
        self.system = cast(System, env.unwrapped) if pristine else None
        self.offer = outermost_offer(env)
        self.screen = Screen(self.state_size)
        self.link = Link(env, actions, self.state_size)
        self.link.draws_noise = self.system is not None and self.system.noise_size > 0
        self.wasted = 0  # steps that were taken to be learnt from, and have left no sound row
        self.inherited = 0  # rows of the data that an earlier run has paid for
        self.longest_probe = _LONGEST_PROBE
        self.probe: Transitions | None = None  # the episode that showed the time limit, where none is declared
        self._limit = time_limit(env)

    @property
    def draws_noise(self) -> bool:
        """Whether its steps are known, or have been seen, to draw from its generator."""
        return self.link.draws_noise

    @property
    def episode_steps(self) -> int:
        self._limit = self._limit or self._probed_limit()
        return self._limit

    def _probed_limit(self) -> int:
        rng = stream(0, "probe")
        steps = min(self.longest_probe, _LONGEST_PROBE)
        walk = self._unbroken(self.exciting(steps, rng), steps, rng, count=True)
        if not walk.ended:
            raise InputError(
                f"the environment has no time limit, and its episode did not end within {steps:,} steps. "
                "Register it with max_episode_steps=N, or wrap it in gymnasium.wrappers.TimeLimit(env, N)."
            )
        self.probe = self.keep(walk)
        # A termination says nothing of how long a better controller may go on.
        return max(len(walk.steps), _USUAL_LIMIT) if walk.steps.terminated[-1] else len(walk.steps)

    def exciting(self, steps: int, rng: np.random.Generator) -> Controller:
        """Random actions for a path of so many steps."""
        if isinstance(self.coding, OneHot):
            choices = self.coding.undo(random_excitation(steps, self.coding.size, rng, limit=np.inf))
            return lambda x, step: choices[None, step]
        return self.following(random_excitation(steps, self.action_size, rng))

    def following(self, actions: Array, policy: Controller | None = None) -> Controller:
        """The actions (steps, m) in turn, in units of the half range, about the middle or about a policy's own."""
        middle = (self.high + self.low) / 2
        half = (self.high - self.low) / 2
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

    def start(self, seed: int) -> Array:
        """Reset until that gives a finite state."""
        for attempt in itertools.count(1):
            if np.isfinite(x := self.link.reset(seed + attempt - 1)).all():
                break
            self.screen.not_finite += 1
            if attempt >= BLIND_STEPS and self.link.live:
                raise ReadingsFailed(f"the environment's state was not finite after each of {attempt} resets")
        return x

    def starts(self, count: int, rng: np.random.Generator) -> Array:
        """First states of `count` episodes, none of which takes a step. Any that is wild is left out."""
        if self.system is not None:
            self.link.count(resets=count)
            return rng.uniform(self.system.start_low, self.system.start_high, (count, self.state_size))
        x = np.empty((count, self.state_size))
        for row in range(count):
            alike = row >= _ALIKE and (x[:_ALIKE] == x[0]).all()
            x[row] = x[0] if alike else self.start(draw_seed(rng))
        return x[self.screen.states(x)]

    def random_paths(self, paths: int, steps: int, rng: np.random.Generator) -> Transitions:
        """`paths` × `steps` transitions under uniformly random actions."""

        def controller(x: Array, step: int) -> Array:
            shape = (len(x), self.action_size)
            if self.discrete:
                return np.floor(rng.uniform(self.low, self.high + 1, shape))
            return rng.uniform(self.low, self.high, shape)

        return self.collect(controller, paths, steps, rng)

    def collect(self, controller: Controller, paths: int, steps: int, rng: np.random.Generator) -> Transitions:
        """The sound rows of exactly `paths` × `steps` steps, in paths of at most `steps`: more, if some end early."""
        if self.system is not None:
            return self.side_by_side(controller, self.starts(paths, rng), steps, rng)
        parts = []
        left = paths * steps
        while left > 0:
            walk = self.walk(controller, min(steps, left), rng)
            parts.append(self.keep(walk))
            left -= walk.asked
        return Transitions.join(parts)

    def keep(self, walk: Walk) -> Transitions:
        """The rows to learn from."""
        self.wasted += walk.asked - int(walk.sound.sum())
        return walk.data

    def spent(self, rows: int) -> int:
        """The steps of this run that went into all its data, which has so many rows."""
        return rows + self.wasted - self.inherited

    def replay(self, seed: int, actions: Array) -> Walk:
        return self._walk(lambda _, step: actions[None, step], len(actions), seed)

    def episodes(self, controller: Controller, count: int, rng: np.random.Generator, steps: int = 0) -> Transitions:
        """`count` whole episodes, or their first `steps`, to be looked at and not learnt from."""
        steps = steps or self.episode_steps
        if self.system is not None:
            return self.collect(controller, count, steps, rng)
        return Transitions.join([self._unbroken(controller, steps, rng).steps for _ in range(count)])

    def side_by_side(self, controller: Controller, starts: Array, steps: int, rng: np.random.Generator) -> Transitions:
        assert self.system is not None
        self.link.count(steps=len(starts) * steps)
        return run_side_by_side(self.system, controller, starts, steps, rng)

    def _unbroken(self, controller: Controller, steps: int, rng: np.random.Generator, count: bool = False) -> Walk:
        seed = draw_seed(rng)
        while (walk := self._walk(controller, steps, seed, settling=not count)).broken:
            self.wasted += walk.asked * count
        return walk

    def walk(self, controller: Controller, steps: int, rng: np.random.Generator) -> Walk:
        """From a reset, for at most `steps`."""
        return self._walk(controller, steps, draw_seed(rng))

    def _walk(self, controller: Controller, steps: int, seed: int, settling: bool = False) -> Walk:
        link = self.link
        screen = self.screen
        bad = screen.bad
        x = start = self.start(seed)
        asked = link.asked
        answers = []
        blind = 0
        for step in range(steps):
            u = np.clip(controller(x[None], step)[0], self.low, self.high)
            require_finite("the policy's action", u)
            if (answer := link.step(u)) is None:
                break
            answers.append(answer)
            blind += 1
            if math.isfinite(answer.reward) and np.isfinite(answer.x_next).all():
                x = answer.x_next
                blind = 0
            if answer.terminated or answer.truncated or blind == BLIND_STEPS:
                break
        link.look_for_noise()
        states = np.array([start, *(each.x_next for each in answers)])
        if (wild := screen.suspects(states, settling)[1:]).any():
            link.look_again(int(wild.argmax()) + 1)
        screen.finds_wild &= not link.clean
        steps_taken, sound = self._screened(states, answers, settling)
        if link.live:
            if blind == BLIND_STEPS:
                raise lost()
            screen.require_few(screen.bad - bad, len(states))
        ended = answer is not None and (answer.terminated or answer.truncated)
        return Walk(steps_taken, sound, link.asked - asked, ended, broken=answer is None or blind == BLIND_STEPS)

    def _screened(self, states: Array, answers: list[Answer], settling: bool) -> tuple[Transitions, Array]:
        """The steps with their bad readings replaced, and which of them had none."""
        u = np.reshape([each.u for each in answers], (-1, self.action_size))
        rewards = np.array([each.reward for each in answers])
        terminated = np.array([each.terminated for each in answers], bool)
        seen = self.screen.states(states, settling)
        sound = seen[:-1] & seen[1:]
        paid = np.isfinite(rewards)
        self.screen.not_finite += int(np.sum(sound & ~paid))  # one that follows from a bad observation has been counted
        x = with_last_sound(states, seen)
        steps = Transitions(x[:-1], u, x[1:], -with_last_sound(rewards, paid), terminated, np.arange(len(u)) == 0)
        return steps, sound & paid


def run_side_by_side(
    system: System, controller: Controller, starts: Array, steps: int, rng: np.random.Generator
) -> Transitions:
    """Paths of a benchmark from `starts` (paths, n), all at once."""
    paths, size = starts.shape
    x = np.empty((steps + 1, paths, size))
    u = np.empty((steps, paths, 1))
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
