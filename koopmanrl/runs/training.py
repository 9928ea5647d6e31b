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
from koopmanrl.training.curve import LearningCurve
from koopmanrl.training.evaluation import Evaluation, default_size, evaluate
from koopmanrl.training.learner import Episode, Learner, Report
from koopmanrl.training.user_code import UserCode
from koopmanrl.training.warm_start import WarmStart

NO_CODE = UserCode()


@checkpointed
class Training:
    """A learner, with the episodes that it has logged and its last good policy."""

    simulator: Simulator | None  # before the learner, which may take steps as it is restored
    learner: Learner
    episodes: list[Episode]
    warnings: list[str]
    curve: LearningCurve
    _episode_steps: int | None
    policy: StoredPolicy | None = None
    fallback: dict[str, Any] | None = None  # if a runner-up took the place of the learner's choice

    def __init__(self, agent: Algorithm, settings: AgentSettings, simulator: Simulator | None, code: UserCode) -> None:
        self._started = time.perf_counter()
        self.agent = agent
        self.settings = settings
        self.simulator = simulator
        self.storable = not unstorable(code)  # its tensor
        self.checkpoints = self.storable and code.model is None and code.agent is None
        self._classes = {part: type(own).__name__ for part in ("model", "agent") if (own := getattr(code, part))}
        self.warnings = []
        with noting(self.warnings):
            self.learner = _learner(agent, settings, simulator, code)
            # Finding it may take an episode, and every sitting must ask the journal for that first.
            self._episode_steps = simulator.episode_steps if simulator else None
        self.episodes = []
        self.curve = LearningCurve(0 if settings.eval_episodes == 0 else settings.curve_episodes)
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
            steps = learner.env_steps
            try:
                with noting(self.warnings):
                    report = learner.advance()
                    self._warn_of_idle_settings()
            except DivergedError as error:
                self.failure = f"{error} after {learner.done:,} of {learner.total:,} {learner.unit}"
                self._of_the_environment = isinstance(error, ReadingsFailed)
                return
            self.episodes += report.episodes
            if self.policy:
                self.curve.note(self.policy, steps, learner.env_steps)
            self.policy = copy.copy(learner.policy())
            self.losses = report.losses
            if self.simulator is not None:
                self.policy.suit(self.simulator)
            yield report

    def _warn_of_idle_settings(self) -> None:
        """As soon as it is known which method delivers the policy."""
        method = method_of(self.learner.facts())
        if method != ONLINE and self.status != "finished":
            return
        changed = list(algorithm_changes(self.agent, self.settings))
        if self.settings.cuda:
            changed.append("cuda")
        idle = idle_settings(changed, self.settings, method)
        message = f"{', '.join(idle)} had no effect: this task goes by {method}."
        if idle and message not in self.warnings:
            warn(message)

    def _evaluation(self, policy: Policy, simulator: Simulator, progress: Progress | None) -> Evaluation:
        """That of the learner's policy. If it is harmful, the best of the runners-up may take its place."""
        episodes = self.settings.eval_episodes
        learnt_from = self.learner.env_steps + simulator.inherited or self.learner.total
        size = (episodes, 0) if episodes else default_size(simulator, learnt_from)

        def evaluated(policy: Policy) -> Evaluation:
            try:
                return evaluate(policy, simulator, *size, progress)
            finally:
                policy.reset()

        best = first = evaluated(policy)
        if not self._is_harmful(first):
            return first
        tried = {_content(policy)}
        steps_before = simulator.link.asked
        for other in map(copy.copy, self.learner.runners_up()):
            other.suit(simulator)
            if (content := _content(other)) in tried:
                continue
            tried.add(content)
            if (evaluation := evaluated(other)).cost < best.cost:
                self.policy = other
                best = evaluation
        if best is not first:
            self.fallback = {"replaced_cost": first.mean_cost, "steps": simulator.link.asked - steps_before}
            warn(
                f"the last policy did worse than no control, at a cost of {first.cost:.4g}. Another that this run had "
                f"tried costs {best.cost:.4g}, and takes its place."
            )
        return best

    def _is_harmful(self, evaluation: Evaluation) -> bool:
        """The published algorithms and the baselines are there to be compared, so they deliver what they learnt."""
        ours = self.settings.preset == "default" and isinstance(self.settings, TensorSettings)
        return ours and evaluation.worse_than_no_control

    def summary(self, progress: Progress | None = None) -> dict[str, Any]:
        """Evaluates the policy, if the run went well, and warns of any sign that it has failed."""
        simulator = self.simulator
        evaluation = None
        curve = []
        with noting(self.warnings):
            if self.policy and simulator and self.status == "finished" and self.settings.eval_episodes != 0:
                steps = self.learner.env_steps
                monitored = simulator.link.asked - steps
                try:
                    evaluation = self._evaluation(self.policy, simulator, progress)
                    curve = self.curve.measured(simulator, self.policy, evaluation, steps, monitored)
                except BadReadings as error:
                    warn(f"the policy could not be evaluated: {error}.")
            if simulator and (remark := simulator.screen.remark()):
                warn(remark)
        libraries = {name: version(name) for name in ("numpy", "scipy", "numba", "torch", "gymnasium")}
        summary = {
            "format_version": FORMAT_VERSION,
            "status": WORSE if evaluation and self._is_harmful(evaluation) else self.status,
            "failure": self.failure,
            **({"failure_of": "environment"} if self._of_the_environment else {}),
            "algorithm": self.agent.name,
            "preset": self.settings.preset,
            **({"classes": self._classes} if self._classes else {}),
            "env_id": self.settings.source,
            "seed": self.settings.seed,
            "env_steps": self.learner.env_steps,
            "all_steps": simulator.link.steps if simulator else 0,
            "all_resets": simulator.link.resets if simulator else 0,
            "bad_readings": simulator.screen.bad if simulator else 0,
            "episodes": len(self.episodes),
            **(self.learner.facts() if self.policy else {}),
            **({"fallback": self.fallback, "predicted_cost": None, "trial": None} if self.fallback else {}),
            "evaluation": evaluation and evaluation.described(),
            "curve": curve,
            "seconds": round(self.seconds, 3),
            "versions": {"koopmanrl": VERSION, "python": platform.python_version(), **libraries},
        }
        if self.policy and self.status == "finished":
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
    if not policy.storable:
        return str(id(policy))
    return json.dumps(policy.to_state(), sort_keys=True, default=lambda array: array.tolist())


def _learner(agent: Algorithm, settings: AgentSettings, simulator: Simulator | None, code: UserCode) -> Learner:
    if code.warm_start is None:
        return agent.build(settings, simulator, code)

    def build(changed: AgentSettings, warm_start: WarmStart) -> Learner:
        return agent.build(changed, simulator, dataclasses.replace(code, warm_start=warm_start))

    return Continuation(settings, simulator, code.warm_start, build)


def unstorable(code: UserCode) -> str | None:
    """Why no file can hold the tensor, if none can."""
    try:
        if code.state_dictionary:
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
    code: UserCode = NO_CODE,
    journal: Path | None = None,
    signals: Sequence[int] = (),
) -> Iterator[Training]:
    """A training that is ready to run, on `env` or on what the settings name. It stops once there are `signals`."""
    if settings.logs and env is not None:
        raise InputError("give an environment or data, not both.")
    given = vars(code) | {"env": env}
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
            if code.cost:
                simulator = Simulator(Priced(simulator.env, code.cost))
            simulator.link.signals = signals
            simulator.screen.finds_wild = settings.screen_readings
            if settings.eval_episodes == 0:
                simulator.link.may_repeat = False
                simulator.longest_probe = settings.total_timesteps
            if journal:
                stack.enter_context(closing(simulator.link.write_to(journal)))
        yield Training(agent, settings, simulator, code)
