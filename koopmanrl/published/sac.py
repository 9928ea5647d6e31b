"""The soft actor-critic's loop: act, remember, update."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, require_finite
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import warn
from koopmanrl.core.seeds import stream
from koopmanrl.core.settings import discount
from koopmanrl.data.episode import EpisodeStream
from koopmanrl.data.simulator import Simulator
from koopmanrl.policies.base import Value
from koopmanrl.policies.gaussian import GaussianPolicy
from koopmanrl.published.model import SacModel, ValueKind
from koopmanrl.published.replay import Replay
from koopmanrl.published.settings import SacSettings
from koopmanrl.published.update import FastUpdate
from koopmanrl.training.learner import Episode, Learner, Report

_STEPS_AT_A_TIME = 50
_NAMES = {"vf_loss": "the value loss", "qf_loss": "the critics' loss", "actor_loss": "the actor's loss"}


@checkpointed
class SacLearner(Learner):
    _model: SacModel
    _replay: Replay
    _episodes: EpisodeStream
    _rng: np.random.Generator

    def __init__(
        self, settings: SacSettings, simulator: Simulator, kind: ValueKind, features: int | None = None
    ) -> None:
        if simulator.offer:
            simulator.offer.warn_if_unread()
        settings = replace(settings, gamma=discount(settings.gamma, simulator.episode_steps))
        if settings.total_timesteps <= settings.learning_starts:
            warn(
                f"nothing will be learnt: total_timesteps ({settings.total_timesteps:,}) must exceed learning_starts "
                f"({settings.learning_starts:,})."
            )
        self._settings = settings
        self._simulator = simulator
        self.total = settings.total_timesteps
        n = simulator.state_size
        m = simulator.action_size
        actions = Standardiser.of_box(simulator.low, simulator.high)
        features = features or n
        self._model = SacModel(settings, kind, n, actions, features, stream(settings.seed, "networks"))
        self._replay = Replay(min(settings.buffer_size, self.total), n, m, features, settings.dtype)
        self._episodes = EpisodeStream(simulator, settings.seed)
        self._rng = stream(settings.seed, "training")

    # Both work on the model's own arrays, so they are made after any `restore`.
    @cached_property
    def _actor(self) -> GaussianPolicy:
        return self._policy_over(self._model.groups["actor"].values, None)

    @cached_property
    def _update(self) -> Any:
        if not self._settings.cuda:
            return FastUpdate(self._model)
        from koopmanrl.published.autograd import AutogradUpdate

        return AutogradUpdate(self._model, "cuda")

    def _value_inputs(self, x: Array, u: Array, x_next: Array) -> tuple[Array, Array]:
        """What the value and its target read of a transition."""
        return x, x_next

    def _value(self) -> Value | None:
        return None

    def advance(self) -> Report:
        settings = self._settings
        rng = self._rng
        report = Report(min(self.done + _STEPS_AT_A_TIME, self.total))
        for step in range(self.done, report.step):
            x = self._episodes.x
            learning = step >= settings.learning_starts
            u = self._actor.action(x, rng) if learning else rng.uniform(self._simulator.low, self._simulator.high)
            require_finite("the actor's action", u)
            x_next, reward, terminated, sound, _, whole = self._episodes.step(u)
            if sound:
                self._replay.add(x, u, reward, terminated, *self._value_inputs(x, u, x_next))
            self.done += 1
            self.env_steps += 1
            if whole:
                report.episodes.append(Episode(self.done, whole[1], whole[0]))
            if learning and sound:
                actor_updates = 0 if step % settings.policy_frequency else settings.policy_frequency
                shape = (1 + 2 * actor_updates, settings.batch_size, len(u))
                noise = rng.standard_normal(shape, self._model.target.dtype)
                losses = self._update(self._replay.sample(settings.batch_size, rng), noise)
                for name, loss in losses.items():
                    require_finite(_NAMES.get(name, "the temperature"), loss)
                report.losses |= losses
        self._update.store()
        for name, group in self._model.groups.items():
            require_finite(f"the parameters of the {name}", group.values)
        return report

    def _policy_over(self, parameters: Array, value: Value | None) -> GaussianPolicy:
        simulator = self._simulator
        return GaussianPolicy(
            simulator.state_size, simulator.low, simulator.high, value, self._settings.hidden_size, parameters
        )

    def policy(self) -> GaussianPolicy:
        return self._policy_over(self._model.groups["actor"].values.copy(), self._value())
