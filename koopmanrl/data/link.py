"""The one way to an environment. Every call is counted and may be written down, and none is made after a signal."""

import pickle
from collections.abc import Sequence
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
    transitions_in,
)
from koopmanrl.data.observations import flattened, layout_of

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
        self._env, self._actions, self._layout = env, actions, layout_of(env.observation_space)
        self._state_size, self._observation = state_size, ACTION + actions.low.size
        self.steps = self.resets = 0  # over all sittings
        self.asked = 0  # steps, failed ones too, as the code that asks for them sees it
        self.draws_noise = False
        self.clean = False  # whether a reading that looked wild has come again when its episode was played again
        self._glitches = False  # whether one has not
        self.signals: Sequence[int] = ()
        self.may_repeat = True  # whether steps may be spent on returning into an interrupted episode
        self.live = False  # whether the environment itself is in the episode under way
        self._journal: Journal | None = None
        self._past, self._position = np.empty((0, self._observation + state_size)), 0
        self._unwritten, self._generator = np.zeros(2, int), b""
        self._new: list[Array] | None = None  # until it is plain that the environment is still the same

    def write_to(self, path: Path) -> Journal:
        journal = self._journal = Journal(path, self._past.shape[1])
        self._past = journal.past
        self._new = [] if len(journal.past) else None
        self.steps, self.resets = (int((self._past[:, CALL] == call).sum()) for call in (Call.STEP, Call.RESET))
        return journal

    def count(self, steps: int = 0, resets: int = 0) -> None:
        """Those of a benchmark, which are computed from its equations, and computed again after an interruption."""
        self.steps, self.resets = self.steps + steps, self.resets + resets
        self._unwritten += steps, resets

    def reset(self, seed: int, state: Array | None = None) -> Array:
        while (row := self._upcoming()) is not None:
            self._position += 1
            if row[CALL] == Call.RESET:
                return row[self._observation :].copy()
        return self._ask(Call.RESET, Outcome.ANSWERED, seed, state)[self._observation :]

    def step(self, u: Array) -> Answer | None:
        """None if the episode was broken off in an earlier sitting, so that a reset must follow."""
        if (row := self._upcoming()) is not None:
            if row[CALL] != Call.STEP:
                return None
            self._position += 1
        elif self.live or self._returns_into_the_episode():
            row = self._ask(Call.STEP, Outcome.ANSWERED, 0, u)
        else:
            return None
        self.asked += 1
        flags = bool(row[TERMINATED]), bool(row[TRUNCATED])
        return Answer(row[ACTION : self._observation], row[self._observation :], float(row[VALUE]), *flags)

    def steps_ahead(self) -> int:
        """Of the next path that the journal holds from an earlier sitting."""
        ahead = self._past[self._position :]
        calls = ahead[(ahead[:, OUTCOME] == Outcome.ANSWERED) & (ahead[:, CALL] != Call.NOISE), CALL]
        return int(((calls == Call.STEP) & (np.cumsum(calls == Call.RESET) == 1)).sum())

    def look_for_noise(self) -> None:
        """At the end of a path: whether its steps have drawn from the environment's generator."""
        self._upcoming()
        if self.live and not self.draws_noise and self._drawn() != self._generator:
            self.draws_noise = True
            self._write(self._row(Call.NOISE))

    def look_again(self, seed: int, answers: Sequence[Answer]) -> None:
        """At the end of a path whose last answer looks wild: a glitch does not come at that very step thrice."""
        if not (self.live and self.may_repeat) or self.draws_noise or self._glitches:
            return
        for _ in range(2):
            self._ask(Call.RESET, Outcome.REPEATED, seed, None)
            for answer in answers:
                again = self._ask(Call.STEP, Outcome.REPEATED, 0, answer.u)[self._observation :]
                if not np.array_equal(again, answer.x_next):
                    self._glitches = True
                    return
        self.clean, row = True, self._row(Call.NOISE)
        row[VALUE] = 1
        self._write(row)

    def _drawn(self) -> bytes:
        return pickle.dumps(self._env.unwrapped.np_random)

    def _upcoming(self) -> Array | None:
        """The next answer of an earlier sitting."""
        while self._position < len(self._past):
            row: Array = self._past[self._position]
            if row[CALL] != Call.NOISE and row[OUTCOME] == Outcome.ANSWERED:
                return row
            self._position += 1
            self.draws_noise |= bool(row[CALL] == Call.NOISE and not row[VALUE])
            self.clean |= bool(row[CALL] == Call.NOISE and row[VALUE])
            self.asked += int(row[CALL] == Call.STEP and (row[OUTCOME] == Outcome.FAILED or not self.may_repeat))
        return None

    def _returns_into_the_episode(self) -> bool:
        """By its seed and its actions, for as long as the environment answers as it did. Never after a failure."""
        past, answered = self._past, self._past[:, OUTCOME] == Outcome.ANSWERED
        resets = np.flatnonzero(answered & (past[:, CALL] == Call.RESET))
        if not self.may_repeat or not len(resets) or (past[resets[-1] :, OUTCOME] == Outcome.FAILED).any():
            return False
        for row in past[resets[-1] :][answered[resets[-1] :] & (past[resets[-1] :, CALL] != Call.NOISE)]:
            call = Call(row[CALL])
            again = self._ask(
                call,
                Outcome.REPEATED,
                int(row[VALUE]) if call == Call.RESET else 0,
                row[ACTION : self._observation] if call == Call.STEP else None,
            )
            if not np.array_equal(again[VALUE:], row[VALUE:], equal_nan=True):
                warn(
                    "the interrupted episode did not repeat, so it ends where it was broken off. Its steps are kept, "
                    "but this run will differ from an undisturbed one. An environment repeats only if it draws all "
                    "its randomness from self.np_random."
                )
                self.live = False
                break
        return self.live

    def _row(self, call: Call) -> Array:
        row = np.zeros(self._past.shape[1])
        row[CALL] = call
        return row

    def _write(self, row: Array) -> None:
        if self._journal:
            self._position += 1
            self._journal.add(row)

    def _ask(self, call: Call, outcome: Outcome, seed: int, given: Array | None) -> Array:
        """`given` is the action of a step, or the state that a reset should start from."""
        if self.signals:
            raise Stopped(self.signals[0])
        row = self._row(call)
        row[OUTCOME], self.live = Outcome.UNKNOWN, False
        self._write(row)
        row[OUTCOME] = Outcome.FAILED
        try:
            observation = self._reset(row, seed, given) if call == Call.RESET else self._step(row, given)
            row[self._observation :] = self._flat(observation)
            row[OUTCOME], self.live = outcome, True
        except Exception as error:
            blame_the_environment(error)
            raise
        finally:
            if self._journal:
                self._journal.amend(row)
        if self._new is not None and outcome == Outcome.ANSWERED:
            self._require_same_problem([*self._new, row])
        return row

    def _require_same_problem(self, rows: list[Array]) -> None:
        self._new = rows if len(rows) < _COMPARED[-1] else None
        if len(rows) not in _COMPARED:
            return
        assert self._journal is not None
        old, new = (transitions_in(np.array(each), self._actions.low.size) for each in (self._past, rows))
        if (change := change_between(old, new)) is None:
            return
        self._new = None
        if any(change):
            self._journal.take_back()
            raise changed_environment(change)

    def _reset(self, row: Array, seed: int, state: Array | None) -> Any:
        self.resets, row[VALUE] = self.resets + 1, seed
        options: dict[str, Any] = {} if state is None else {"options": {"state": state}}
        observation, _ = self._env.reset(seed=seed, **options)
        self._generator = b"" if self.draws_noise else self._drawn()
        return observation

    def _step(self, row: Array, u: Array | None) -> Any:
        action = np.array(u, self._actions.dtype)
        self.steps, row[ACTION : self._observation] = self.steps + 1, action
        if len(answer := self._env.step(action.reshape(self._actions.shape))) != 5:
            raise InputError("the environment's step must return (observation, reward, terminated, truncated, info).")
        row[VALUE], row[TERMINATED], row[TRUNCATED] = (
            np.asarray(answer[1], np.float64).item(),
            bool(answer[2]),
            bool(answer[3]),
        )
        return answer[0]

    def _flat(self, observation: Any) -> Array:
        x = np.asarray(flattened(observation, self._layout) if self._layout else observation, np.float64).ravel()
        if len(x) != self._state_size:
            raise InputError(f"the environment gave {len(x)} observations, but its space has {self._state_size}.")
        return x

    def to_state(self) -> State:
        if self._journal:
            self._journal.sync()
        counts = {"all": [self.steps, self.resets], "unwritten": self._unwritten.tolist()}
        return counts | {"position": self._position, "draws_noise": self.draws_noise, "clean": self.clean}

    def before_restore(self, state: State) -> None:
        """The journal may be ahead of a checkpoint, so the two are merged."""
        self.count(*(state["unwritten"] - self._unwritten).tolist())
        self.steps, self.resets = map(max, (self.steps, self.resets), state["all"])  # the journal may have been lost
        self._position = max(self._position, min(state["position"], len(self._past)))
        self.draws_noise |= state["draws_noise"]
        self.clean = state.get("clean", False)
