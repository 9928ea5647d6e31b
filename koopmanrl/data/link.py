"""The one way to an environment. Every call is counted and may be written down, and none is made after a signal."""

import pickle
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import InputError, blame_the_environment, warn
from koopmanrl.core.signals import Stopped
from koopmanrl.core.storage import State
from koopmanrl.data.comparison import change_between, changed_environment
from koopmanrl.data.journal import (
    ACTION,
    CALL,
    OUTCOME,
    TERMINATED,
    TRUNCATED,
    VALUE,
    Call,
    Journal,
    Outcome,
    is_answer,
    transitions_in,
)
from koopmanrl.data.observations import flat_row, layout_of

_COMPARED = (24, 60, 200)  # the new rows of a resumed run are compared with the old when there are so many


class Answer(NamedTuple):
    """Of one step. The numbers need not be finite."""

    u: Array  # what the environment really received
    x_next: Array
    reward: float
    terminated: bool
    truncated: bool


@checkpointed
class Link:
    """A resumed run asks again for what it did after its checkpoint, and the journal answers for the environment."""

    def __init__(self, env: gymnasium.Env, actions: gymnasium.spaces.Box, state_size: int) -> None:
        self._env = env
        self._actions = actions
        self._layout = layout_of(env.observation_space)
        self._state_size = state_size
        self._action = slice(ACTION, ACTION + actions.low.size)  # the columns of a row
        self._observation = slice(-state_size, None)
        self._width = self._action.stop + state_size
        self.steps = self.resets = 0  # those before a resume too
        self.asked = 0  # steps, failed ones too, as the code that asks for them sees it
        self.draws_noise = False
        self.clean = False  # whether a reading that looked wild has come again when its episode was played again
        self._glitches = False  # whether one has not
        self.signals: Sequence[int] = ()
        self.may_repeat = True  # whether steps may be spent on playing an episode again
        self.live = False  # whether the environment itself is in the episode under way
        self._episode: list[Array] = []  # the rows since its last reset
        self._generator = b""  # its random state just after that
        self._journal: Journal | None = None
        self._past = np.empty((0, self._width))
        self._position = 0
        self._unwritten = np.zeros(2, int)  # steps and resets
        self._new: list[Array] | None = None  # until it is plain that the environment is still the same

    def write_to(self, path: Path) -> Journal:
        self._journal = Journal(path, self._width)
        self._past = past = self._journal.past
        self._new = [] if len(past) else None
        self.steps = int(np.sum(past[:, CALL] == Call.STEP))
        self.resets = int(np.sum(past[:, CALL] == Call.RESET))
        return self._journal

    def count(self, steps: int = 0, resets: int = 0) -> None:
        """Those of a benchmark, which are computed from its equations, and computed again after an interruption."""
        self.steps += steps
        self.resets += resets
        self._unwritten += steps, resets

    def reset(self, seed: int, state: Array | None = None) -> Array:
        while (row := self._upcoming()) is not None:
            self._position += 1
            if row[CALL] == Call.RESET:
                return row[self._observation].copy()
        return self._ask(self._row(Call.RESET, seed), Outcome.ANSWERED, state)[self._observation]

    def step(self, u: Array) -> Answer | None:
        """None if the episode was broken off before a resume, so that a reset must follow."""
        row = self._upcoming()
        if row is None and (self.live or self._returns_into_the_episode()):
            row = self._row(Call.STEP)
            row[self._action] = np.asarray(u, self._actions.dtype)
            self._ask(row, Outcome.ANSWERED)
        elif row is not None and row[CALL] == Call.STEP:
            self._position += 1
        else:
            return None
        self.asked += 1
        return Answer(
            row[self._action], row[self._observation], float(row[VALUE]), bool(row[TERMINATED]), bool(row[TRUNCATED])
        )

    def steps_ahead(self) -> int:
        """Of the next path that the journal holds."""
        ahead = self._past[self._position :]
        resets = ahead[is_answer(ahead), CALL] == Call.RESET
        return int(np.sum(~resets & (np.cumsum(resets) == 1)))

    def look_for_noise(self) -> None:
        """At the end of a path: whether its steps have drawn from the environment's generator."""
        self._upcoming()
        if self.live and not self.draws_noise and self._random_state() != self._generator:
            self.draws_noise = True
            self._write(self._row(Call.NOISE))

    def look_again(self, steps: int) -> None:
        """At the end of a path that looks wild after so many steps: a glitch does not come at that very step thrice."""
        if not (self.live and self.may_repeat) or self.draws_noise or self._glitches or self.clean:
            return
        self.clean = self._repeats(2 * self._episode[: steps + 1], self._observation)
        self._glitches = not self.clean
        if self.clean:
            self._write(self._row(Call.NOISE, 1))

    def _random_state(self) -> bytes:
        return pickle.dumps(self._env.unwrapped.np_random)

    def _upcoming(self) -> Array | None:
        """The next answer that the journal holds. The notes and failures before it take effect."""
        while self._position < len(self._past):
            row = self._past[self._position]
            if is_answer(row):
                return row
            self._position += 1
            if row[CALL] == Call.NOISE:
                self.draws_noise |= not row[VALUE]
                self.clean |= bool(row[VALUE])
            elif row[CALL] == Call.STEP and (row[OUTCOME] == Outcome.FAILED or not self.may_repeat):
                self.asked += 1
        return None

    def _returns_into_the_episode(self) -> bool:
        """That which was interrupted. Never after a failure."""
        resets = np.flatnonzero(is_answer(self._past) & (self._past[:, CALL] == Call.RESET))
        if not self.may_repeat or not len(resets):
            return False
        episode = self._past[resets[-1] :]
        if Outcome.FAILED in episode[:, OUTCOME]:
            return False
        self.live = self._repeats(episode[is_answer(episode)], slice(VALUE, None))
        if not self.live:
            warn(
                "the interrupted episode did not repeat, so it ends where it was broken off. Its steps are kept, "
                "but this run will differ from an undisturbed one. An environment repeats only if it draws all "
                "its randomness from self.np_random."
            )
        return self.live

    def _repeats(self, rows: Iterable[Array], compared: slice) -> bool:
        """Make these calls again, with their seeds and actions, for as long as the environment answers as it did."""
        return all(
            np.array_equal(self._ask(row.copy(), Outcome.REPEATED)[compared], row[compared], equal_nan=True)
            for row in rows
        )

    def _row(self, call: Call, value: int = 0) -> Array:
        row = np.zeros(self._width)
        row[CALL] = call
        row[VALUE] = value
        return row

    def _write(self, row: Array) -> None:
        if self._journal:
            self._position += 1
            self._journal.add(row)

    def _ask(self, row: Array, outcome: Outcome, state: Array | None = None) -> Array:
        """Make the call that the row describes, and fill in the answer. A reset may be told the `state` to start in."""
        if self.signals:
            raise Stopped(self.signals[0])
        self.live = False
        row[OUTCOME] = Outcome.UNKNOWN
        self._write(row)
        row[OUTCOME] = Outcome.FAILED
        try:
            x = flat_row(self._step(row) if row.item(CALL) == Call.STEP else self._reset(row, state), self._layout)
            if len(x) != self._state_size:
                raise InputError(f"the environment gave {len(x)} observations, but its space has {self._state_size}.")
            row[self._observation] = x
            row[OUTCOME] = outcome
            self.live = True
        except Exception as error:
            blame_the_environment(error)
            raise
        finally:
            if self._journal:
                self._journal.amend(row)
        self._episode.append(row)
        if self._new is not None and outcome == Outcome.ANSWERED:
            self._new.append(row)
            if len(self._new) in _COMPARED:
                self._require_same_problem(np.array(self._new))
        return row

    def _require_same_problem(self, new: Array) -> None:
        change = change_between(*(transitions_in(rows, self._actions.low.size) for rows in (self._past, new)))
        if change is not None or len(new) == max(_COMPARED):
            self._new = None
        if self._journal and change and any(change):
            self._journal.take_back()
            raise changed_environment(change)

    def _reset(self, row: Array, state: Array | None) -> Any:
        self.resets += 1
        self._episode = []
        options: dict[str, Any] = {} if state is None else {"options": {"state": state}}
        observation, _ = self._env.reset(seed=int(row[VALUE]), **options)
        self._generator = b"" if self.draws_noise else self._random_state()
        return observation

    def _step(self, row: Array) -> Any:
        self.steps += 1
        action = row[self._action].astype(self._actions.dtype).reshape(self._actions.shape)
        answer = self._env.step(action[()] if action.dtype.kind in "iu" else action)  # a lone choice may index a dict
        if len(answer) != 5:
            raise InputError("the environment's step must return (observation, reward, terminated, truncated, info).")
        observation, reward, terminated, truncated, _ = answer
        row[VALUE:ACTION] = np.asarray(reward, float).item(), bool(terminated), bool(truncated)
        return observation

    def to_state(self) -> State:
        if self._journal:
            self._journal.sync()
        return {
            "all": [self.steps, self.resets],
            "unwritten": self._unwritten.tolist(),
            "position": self._position,
            "draws_noise": self.draws_noise,
            "clean": self.clean,
        }

    def before_restore(self, state: State) -> None:
        """The journal may be ahead of a checkpoint, so the two are merged."""
        self.count(*(state["unwritten"] - self._unwritten).tolist())
        self.steps, self.resets = map(max, (self.steps, self.resets), state["all"])  # the journal may have been lost
        self._position = max(self._position, min(state["position"], len(self._past)))
        self.draws_noise |= state["draws_noise"]
        self.clean = state.get("clean", False)
