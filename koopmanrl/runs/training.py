"""The one training loop."""

from __future__ import annotations

import copy
import dataclasses
import platform
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import DivergedError, InputError, noting, warn
from koopmanrl.core.settings import AgentSettings
from koopmanrl.core.storage import FORMAT_VERSION, State
from koopmanrl.core.version import VERSION
from koopmanrl.data.offer import Priced
from koopmanrl.data.screening import BadReadings, ReadingsFailed
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments.making import make_env
from koopmanrl.koopman_tensor import Dictionary, KoopmanTensor
from koopmanrl.koopman_tensor.dictionaries.kinds import dictionary_state
from koopmanrl.learning.evaluation import default_size, evaluate
from koopmanrl.learning.learner import Episode, Report
from koopmanrl.learning.settings import TensorSettings, UserCode
from koopmanrl.models.search import Progress
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.runs.agent import Agent
from koopmanrl.runs.config import resolve
from koopmanrl.runs.devices import numerical_state
from koopmanrl.runs.diagnosis import diagnose


@dataclass(frozen=True)
class Result:
    policy: Policy
    returns: Array  # (episodes, 2): the rows of returns.csv
    tensor: KoopmanTensor | None
    summary: dict[str, Any]  # the content of summary.json


class Training:
    """A learner, with the episodes that it has logged and its last good policy."""

    def __init__(
        self, agent: Agent, settings: AgentSettings, simulator: Simulator | None, code: UserCode | None = None
    ) -> None:
        self._started = time.perf_counter()
        self.agent, self.settings, self.simulator = agent, settings, simulator
        self.warnings: list[str] = []
        with noting(self.warnings):
            self.learner = agent.build(settings, simulator, code)
            # Finding it may take an episode, and every sitting must ask the journal for that first.
            self._limit = simulator.episode_steps if simulator else None
        self.episodes: list[Episode] = []
        self.policy: Policy | None = None
        self.failure: str | None = None
        self._of_the_environment = False

    @property
    def seconds(self) -> float:
        """Over all sittings."""
        return time.perf_counter() - self._started

    def run(self) -> Iterator[Report]:
        """Advance until the learner is done or diverges. It can be saved, or left, after each report."""
        learner = self.learner
        while learner.done < learner.total:
            try:
                with noting(self.warnings):
                    report = learner.advance()
            except DivergedError as error:
                self.failure = f"{error} after {learner.done:,} of {learner.total:,} {learner.unit}"
                self._of_the_environment = isinstance(error, ReadingsFailed)
                return
            self.episodes += report.episodes
            self.policy = copy.copy(learner.policy())
            if self.simulator is not None:
                self.policy.observation_layout = self.simulator.layout
                if len(shape := self.simulator.env.observation_space.shape or ()) > 1:
                    self.policy.observation_shape = shape
            yield report

    def _evaluation(self, progress: Progress | None) -> dict[str, Any] | None:
        simulator, episodes = self.simulator, self.settings.eval_episodes
        if self.policy is None or simulator is None or self.failure or episodes == 0:
            return None
        size = (episodes, 0) if episodes else default_size(simulator, self.learner.env_steps or self.learner.total)
        try:
            return dataclasses.asdict(evaluate(self.policy, simulator, *size, progress))
        except BadReadings as error:
            warn(f"the policy could not be evaluated: {error}.")
            return None
        finally:
            self.policy.reset()

    def summary(self, progress: Progress | None = None) -> dict[str, Any]:
        """Evaluates the policy, if the run went well, and warns of any sign that it has failed."""
        simulator = self.simulator
        with noting(self.warnings):
            evaluation = self._evaluation(progress)
            if simulator and (remark := simulator.screen.remark()):
                warn(remark)
        libraries = {name: version(name) for name in ("numpy", "scipy", "numba", "torch", "gymnasium")}
        summary = {
            "format_version": FORMAT_VERSION,
            "status": "failed" if self.failure else "finished",
            "failure": self.failure,
            **({"failure_of": "environment"} if self._of_the_environment else {}),
            "algorithm": self.agent.name,
            "preset": self.settings.preset,
            "env_id": self.settings.source,
            "seed": self.settings.seed,
            "env_steps": self.learner.env_steps,
            "all_steps": simulator.link.steps if simulator else 0,
            "all_resets": simulator.link.resets if simulator else 0,
            "bad_readings": simulator.screen.bad if simulator else 0,
            "episodes": len(self.episodes),
            **(self.learner.facts() if self.policy is not None else {}),
            "evaluation": evaluation,
            "seconds": round(self.seconds, 3),
            "versions": {"koopmanrl": VERSION, "python": platform.python_version(), **libraries},
        }
        if self.policy is not None and not self.failure:
            with noting(self.warnings):
                for message in diagnose(summary, self.policy, self.learner.seen_data(), self._limit):
                    warn(message)
        return summary | {"warnings": list(self.warnings)}

    def state(self) -> State:
        assert self.policy is not None
        episodes = np.array(self.episodes, np.float64).reshape(-1, 3)
        return {
            "learner": self.learner.state(),
            "simulator": self.simulator and self.simulator.state(),
            "episodes": episodes,
            "policy": self.policy.to_state(),
            "seconds": self.seconds,
            "warnings": self.warnings,
        }

    def restore(self, state: State) -> None:
        if self.simulator and "simulator" in state:
            self.simulator.restore(state["simulator"])
        self.learner.restore(state["learner"])
        if self.simulator and "simulator" not in state:  # release 0.1.0 counted only the steps that it learnt from
            self.simulator.link.count(steps=self.learner.env_steps)
        self.episodes = [Episode(int(step), value, int(length)) for step, value, length in state["episodes"].tolist()]
        self.policy = policy_from_state(state["policy"])
        self._started -= state["seconds"]
        self.warnings = state.get("warnings", [])


@contextmanager
def simulator_for(settings: AgentSettings) -> Iterator[Simulator]:
    """The environment that the settings name, closed afterwards."""
    assert settings.system_seed is not None
    env = make_env(settings.env_id, settings.system_seed)
    try:
        yield Simulator(env)
    finally:
        try:
            env.close()
        except Exception as error:  # it must not hide a result, or the error that broke the connection
            warn(f"the environment could not be closed: {error!r}.")


@contextmanager
def prepared(
    agent: Agent,
    settings: AgentSettings,
    env: gymnasium.Env | None = None,
    code: UserCode | None = None,
    journal: Path | None = None,
    signals: Sequence[int] = (),
) -> Iterator[Training]:
    """A training that is ready to run, on `env` or on what the settings name. It stops once there are `signals`."""
    if settings.logs and env is not None:
        raise InputError("give an environment or data, not both.")
    with numerical_state(settings), ExitStack() as stack:
        simulator = None
        if not settings.logs:
            simulator = stack.enter_context(simulator_for(settings)) if env is None else Simulator(env)
            if code and code.cost:
                simulator = Simulator(Priced(simulator.env, code.cost))
            simulator.link.signals, simulator.screen.finds_wild = signals, settings.screen_readings
            if settings.eval_episodes == 0:
                simulator.link.may_repeat, simulator.longest_probe = False, settings.total_timesteps
            if journal:
                stack.enter_context(closing(simulator.link.write_to(journal)))
        yield Training(agent, settings, simulator, code)


def _check_code(agent: Agent, code: UserCode, given: Mapping[str, Any]) -> None:
    if code.cost is not None and not callable(code.cost):
        raise InputError(f"cost must be a function cost(x, u), not {code.cost!r}.")
    if (dictionary := code.state_dictionary) is None:
        return
    if not isinstance(dictionary, Dictionary):
        raise InputError(f"state_dictionary must be a dictionary such as Monomials(2), not {dictionary!r}.")
    if not issubclass(agent.settings, TensorSettings):
        raise InputError(f"{agent.name} has no tensor, so it takes no state_dictionary.")
    if given.get("state_order") is not None:
        raise InputError("give state_dictionary or state_order, not both.")
    try:
        dictionary_state(dictionary)
    except InputError as error:
        warn(f"{error} Training goes on, but the tensor cannot be saved, nor can a policy of the paper preset.")


def train_in_memory(agent: Agent, env: gymnasium.Env | str | None, given: Mapping[str, Any], code: UserCode) -> Result:
    _check_code(agent, code, given)
    if isinstance(env, str):
        env, given = None, {**given, "env_id": env}
    elif env is not None:
        if "system_seed" in given or "env_id" in given:
            raise InputError("env_id and system_seed say how to make an environment, but env is already made.")
        system = Simulator(env).system  # a benchmark gets its tuned settings, however it was made
        name = f"{type(system).__name__}-v0" if system else env.spec.id if env.spec else type(env.unwrapped).__name__
        given = {**given, "env_id": name}
    with prepared(agent, resolve(agent, given), env, code) as training:
        for _ in training.run():
            pass
        if training.failure:
            error = DivergedError(f"{training.failure}. The last good policy, if any, is this error's `policy`.")
            error.policy = training.policy
            raise error
        assert training.policy is not None
        returns = np.array([episode[:2] for episode in training.episodes]).reshape(-1, 2)
        return Result(training.policy, returns, training.learner.tensor, training.summary())
