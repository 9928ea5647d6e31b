"""A run of a learner, with its evaluation and its summary."""

from __future__ import annotations

import copy
import dataclasses
import json
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from koopmanrl.agents.settings import TensorSettings
from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed, restore, snapshot
from koopmanrl.core.errors import DivergedError, InputError, noting, warn
from koopmanrl.core.settings import AgentSettings
from koopmanrl.core.storage import FORMAT_VERSION, State
from koopmanrl.core.version import VERSION
from koopmanrl.data.offer import Priced
from koopmanrl.data.screening import BadReadings, ReadingsFailed
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments.inspecting import require_fixed_units
from koopmanrl.environments.making import env_of
from koopmanrl.koopman_tensor.dictionaries.kinds import dictionary_state
from koopmanrl.models.search import Progress
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import StoredPolicy
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.config import algorithm_changes
from koopmanrl.runs.devices import numerical_state
from koopmanrl.runs.diagnosis import diagnose
from koopmanrl.runs.folder import WORSE
from koopmanrl.runs.idle import ONLINE, idle_settings, method_of
from koopmanrl.training.continuation import Continuation
from koopmanrl.training.evaluation import Evaluation, default_size, evaluate
from koopmanrl.training.learner import Episode, Learner, Report
from koopmanrl.training.user_code import UserCode
from koopmanrl.training.warm_start import WarmStart


@checkpointed
class Training:
    """A learner, with the episodes that it has logged and its last good policy."""

    simulator: Simulator | None  # before the learner, which may take steps as it is restored
    learner: Learner
    episodes: list[Episode]
    warnings: list[str]
    _episode_steps: int | None
    policy: StoredPolicy | None = None
    fallback: dict[str, Any] | None = None  # if a runner-up took the place of the learner's choice

    def __init__(
        self, agent: Algorithm, settings: AgentSettings, simulator: Simulator | None, code: UserCode | None = None
    ) -> None:
        self._started = time.perf_counter()
        self.agent, self.settings, self.simulator = agent, settings, simulator
        self.storable = not unstorable(code)
        self.warnings = []
        with noting(self.warnings):
            self.learner = _learner(agent, settings, simulator, code or UserCode())
            # Finding it may take an episode, and every sitting must ask the journal for that first.
            self._episode_steps = simulator.episode_steps if simulator else None
        self.episodes = []
        self.losses: dict[str, float] = {}
        self.failure: str | None = None
        self._of_the_environment = False

    @property
    def seconds(self) -> float:
        """Over all sittings."""
        return time.perf_counter() - self._started

    @property
    def status(self) -> str:
        return "failed" if self.failure else "finished" if self.learner.done >= self.learner.total else "stopped"

    @property
    def returns(self) -> Array:
        return np.array([episode[:2] for episode in self.episodes]).reshape(-1, 2)

    def run(self) -> Iterator[Report]:
        """Advance until the learner is done or diverges. It can be saved, or left, after each report."""
        learner = self.learner
        while learner.done < learner.total:
            try:
                with noting(self.warnings):
                    report = learner.advance()
                    self._warn_of_idle_settings()
            except DivergedError as error:
                self.failure = f"{error} after {learner.done:,} of {learner.total:,} {learner.unit}"
                self._of_the_environment = isinstance(error, ReadingsFailed)
                return
            self.episodes += report.episodes
            self.policy = copy.copy(learner.policy())
            self.losses = report.losses
            if self.simulator is not None:
                self.policy.suit(self.simulator)
            yield report

    def _warn_of_idle_settings(self) -> None:
        """As soon as it is known which method delivers the policy."""
        method, settings = method_of(self.learner.facts()), self.settings
        if method == ONLINE or self.learner.done >= self.learner.total:
            idle = idle_settings(
                [*algorithm_changes(self.agent, settings), *["cuda"] * settings.cuda], settings, method
            )
            if (
                idle
                and (message := f"{', '.join(idle)} had no effect: this task goes by {method}.") not in self.warnings
            ):
                warn(message)

    def _evaluation(self, progress: Progress | None) -> Evaluation | None:
        if self.policy is None or self.simulator is None or self.status != "finished":
            return None
        if self.settings.eval_episodes == 0:
            return None
        try:
            evaluation = self._evaluated(self.policy, progress)
            return self._fall_back(evaluation, progress) if self._is_harmful(evaluation) else evaluation
        except BadReadings as error:
            warn(f"the policy could not be evaluated: {error}.")
            return None

    def _evaluated(self, policy: Policy, progress: Progress | None) -> Evaluation:
        simulator, episodes = self.simulator, self.settings.eval_episodes
        assert simulator is not None
        learnt_from = self.learner.env_steps + simulator.inherited or self.learner.total
        size = (episodes, 0) if episodes else default_size(simulator, learnt_from)
        try:
            return evaluate(policy, simulator, *size, progress)
        finally:
            policy.reset()

    def _is_harmful(self, evaluation: Evaluation | None) -> bool:
        """The published algorithms and the baselines are there to be compared, so they deliver what they learnt."""
        ours = self.settings.preset == "default" and isinstance(self.settings, TensorSettings)
        return bool(ours and evaluation and evaluation.worse_than_no_control)

    def _fall_back(self, first: Evaluation, progress: Progress | None) -> Evaluation:
        """Deliver the best of the policies that were tried, and return its evaluation."""
        assert self.policy is not None and self.simulator is not None
        best, tried, before = first, {_content(self.policy)}, self.simulator.link.asked
        for policy in map(copy.copy, self.learner.runners_up()):
            policy.suit(self.simulator)
            if _content(policy) in tried:
                continue
            tried.add(_content(policy))
            if (evaluation := self._evaluated(policy, progress)).cost < best.cost:
                self.policy, best = policy, evaluation
        if best is not first:
            self.fallback = {"replaced_cost": first.mean_cost, "steps": self.simulator.link.asked - before}
            warn(
                f"the last policy did worse than no control, at a cost of {first.cost:.4g}. Another that this run had "
                f"tried costs {best.cost:.4g}, and takes its place."
            )
        return best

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
            "status": WORSE if self._is_harmful(evaluation) else self.status,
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
            **({"fallback": self.fallback, "predicted_cost": None, "trial": None} if self.fallback else {}),
            "evaluation": evaluation and dataclasses.asdict(evaluation),
            "seconds": round(self.seconds, 3),
            "versions": {"koopmanrl": VERSION, "python": platform.python_version(), **libraries},
        }
        if self.policy is not None and self.status == "finished":
            with noting(self.warnings):
                for message in diagnose(summary, self.policy, self.learner.seen_data(), self._episode_steps):
                    warn(message)
        return summary | {"warnings": list(self.warnings)}

    def state(self) -> State:
        return dict(snapshot(self), seconds=self.seconds)

    def restore(self, state: State) -> None:
        restore(self, state)
        self._started -= state["seconds"]


def _content(policy: Policy) -> str:
    return json.dumps(policy.to_state(), sort_keys=True, default=lambda array: array.tolist())


def _learner(agent: Algorithm, settings: AgentSettings, simulator: Simulator | None, code: UserCode) -> Learner:
    if code.warm_start is None:
        return agent.build(settings, simulator, code)

    def build(changed: AgentSettings, warm_start: WarmStart) -> Learner:
        return agent.build(changed, simulator, dataclasses.replace(code, warm_start=warm_start))

    return Continuation(settings, simulator, code.warm_start, build)


def unstorable(code: UserCode | None) -> str | None:
    """Why no file can hold the tensor, if none can."""
    try:
        if code and code.state_dictionary:
            dictionary_state(code.state_dictionary)
    except InputError as error:
        return str(error)
    return None


@contextmanager
def simulator_for(settings: AgentSettings, **keywords: Any) -> Iterator[Simulator]:
    """The environment that the settings name, closed afterwards."""
    if "env" in settings.from_python:
        raise InputError("the run's environment was made in Python, and no file holds it.")
    env = env_of(settings, **keywords)
    try:
        yield Simulator(env)
    finally:
        try:
            env.close()
        except Exception as error:  # it must not hide a result, or the error that broke the connection
            warn(f"the environment could not be closed: {error!r}.")


@contextmanager
def prepared(
    agent: Algorithm,
    settings: AgentSettings,
    env: gymnasium.Env | None = None,
    code: UserCode | None = None,
    journal: Path | None = None,
    signals: Sequence[int] = (),
) -> Iterator[Training]:
    """A training that is ready to run, on `env` or on what the settings name. It stops once there are `signals`."""
    if settings.logs and env is not None:
        raise InputError("give an environment or data, not both.")
    given = {"env": env, "cost": code and code.cost, "state_dictionary": code and code.state_dictionary}
    if lacking := [name for name in settings.from_python if given[name] is None]:
        raise InputError(
            f"this run was given its {' and '.join(lacking)} in Python, which no file holds. Call koopmanrl.train "
            "as before, with resume=True to go on with its run_dir."
        )
    with numerical_state(settings), ExitStack() as stack:
        simulator = None
        if not settings.logs:
            simulator = stack.enter_context(simulator_for(settings)) if env is None else Simulator(env)
            if isinstance(settings, TensorSettings):
                require_fixed_units(simulator.env)
            if code and code.cost:
                simulator = Simulator(Priced(simulator.env, code.cost))
            simulator.link.signals, simulator.screen.finds_wild = signals, settings.screen_readings
            if settings.eval_episodes == 0:
                simulator.link.may_repeat, simulator.longest_probe = False, settings.total_timesteps
            if journal:
                stack.enter_context(closing(simulator.link.write_to(journal)))
        yield Training(agent, settings, simulator, code)
