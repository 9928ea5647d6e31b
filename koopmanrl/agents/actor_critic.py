"""A soft actor-critic on real decisions, and on imagined ones as far as the model proves right."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from koopmanrl.agents.behaviour import Behaviour
from koopmanrl.agents.categorical import Categorical
from koopmanrl.agents.critic import Critic
from koopmanrl.agents.squashed_gaussian import SquashedGaussian
from koopmanrl.core.arrays import Array, require_finite
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.data.decisions import Decisions
from koopmanrl.imagination.branches import BranchedRollouts
from koopmanrl.networks.network import Network
from koopmanrl.networks.passes import Activation, Passes

Distribution = SquashedGaussian | Categorical
# (the policy at the states z, the critic, z, the temperature, noise) -> a loss's gradient at the policy's outputs
PolicyGradient = Callable[[Distribution, Critic, Array, float, np.random.Generator], Array]


@dataclass(frozen=True)
class Hyperparameters:
    """One set for all tasks. Rates are for each update of the network that they belong to."""

    batch_size: int = 128
    hidden_size: int = 64  # of each of the actor's two layers
    critic_width: int = 2  # the critics' layers are so many times as wide
    critics: int = 2  # the backup takes their mean: their least would keep the policy from what it has not tried
    normalised: bool = True  # the critics' layers, which keeps values from growing beyond the data
    preconditioned: bool = True  # by SOAP
    critic_lr: float = 3e-3
    actor_lr: float = 1.5e-3
    weight_decay: float = 0.01
    critic_updates: int = 2  # for each of the actor
    target_rate: float = 0.1  # at which the critics' target follows, for each update of the actor
    averaged_share: float = 0.1  # of the updates so far, over which the delivered policy averages the actor
    first_temperature: float = 0.01
    temperature_lr: float = 0.005  # of its logarithm
    entropy: float = -0.5  # that the temperature aims at, for each continuous action
    choice_entropy: float = 0.3  # likewise for discrete ones, as a share of the greatest
    imagined_share: float = 0.9  # of a batch, with a perfect model
    longest_rollout: int = 25  # in decisions
    rollout_error: float = 0.1  # to which a rollout's errors may add up as a random walk, relative to a step
    imagined_reuse: int = 4  # how often an imagined decision is drawn, on average
    imagined_every: int = 100  # updates of the actor
    error_rate: float = 0.3  # at which the errors that set the trust in the model follow each round's

    def without(self, parts: Collection[str]) -> "Hyperparameters":
        changes = {name: value for part, (name, value) in _SWITCHED_OFF.items() if part in parts}
        return replace(self, **changes)


_SWITCHED_OFF: dict[str, tuple[str, Any]] = {
    "koopman_backup": ("imagined_share", 0.0),
    "twin_critics": ("critics", 1),
    "normalisation": ("normalised", False),
    "soap": ("preconditioned", False),
    "averaging": ("averaged_share", 0.0),
}


@checkpointed
class ActorCritic:
    actor: Network
    critic: Critic
    errors: Array
    _cooling: float
    _updates: int
    behaviour: Behaviour | None = None  # that made a log, and which the actor must stay near

    def __init__(
        self,
        n: int,
        m: int,
        hyper: Hyperparameters,
        policy_gradient: PolicyGradient,
        rng: np.random.Generator,
        groups: Sequence[slice] = (),
    ) -> None:
        """With `groups`, the m actions are one-hot, and each group holds the options of one choice."""
        self.hyper = hyper
        self._groups = groups
        self._policy_gradient = policy_gradient
        width = hyper.critic_width * hyper.hidden_size
        activation = Activation(4.0, hyper.normalised)
        self.critic = Critic(Network((n + m, width, width, 1), activation, rng, hyper.critics, hyper.preconditioned))
        sizes = (n, hyper.hidden_size, hyper.hidden_size, m if groups else 2 * m)
        self.actor = Network(sizes, Activation(3.0), rng, 1, hyper.preconditioned)
        self._updates = 0
        self._cooling = 1.0  # the temperature over the first
        # On new decisions: the mean squared errors of the critic's value and of the model's backup, and the model's
        # median error in the state.
        self.errors = np.zeros(3)

    @cached_property
    def _passes(self) -> Passes:
        return self.actor.passes(self.hyper.batch_size)

    @property
    def temperature(self) -> float:
        return self.hyper.first_temperature * self._cooling

    @property
    def trust(self) -> float:
        """The weight of an imagined backup beside the critic's own value, by the inverses of their variances."""
        of_critic, of_backup, _ = self.errors
        return float(of_critic / (of_critic + of_backup)) if of_critic and self.hyper.imagined_share else 0.0

    @property
    def rollout_length(self) -> int:
        *_, of_state = self.errors
        length = (self.hyper.rollout_error / max(of_state, 1e-9)) ** 2 if self.trust else 1
        return int(np.clip(round(length), 1, self.hyper.longest_rollout))

    def distribution(self, outputs: Array) -> Distribution:
        """For these outputs of the actor."""
        return Categorical(outputs, self._groups) if self._groups else SquashedGaussian(outputs)

    def policy(self, z: Array) -> Distribution:
        """At states (n, batch)."""
        return self.distribution(self.actor(z.T)[0].T)

    def value(self, z: Array) -> Array:
        """Of the deterministic policy, at states (n, batch)."""
        return self.critic.network(np.vstack([z, self.policy(z).mode]).T).mean(axis=0)[:, 0]

    def weigh_model(self, real: Decisions, forecast: Decisions, state_error: float, discount: float) -> None:
        """On decisions that neither the critic nor the model has learnt from, and the model's forecast of them."""
        truth, imagined = (
            each.reward + discount * each.survival * self.value(each.z_next) for each in (real, forecast)
        )
        own = self.critic.network(np.vstack([real.z, real.a]).T).mean(axis=0)[:, 0]
        errors = np.array([np.var(own - truth), np.mean((imagined - truth) ** 2), state_error])
        self.errors += (self.hyper.error_rate if self.errors.any() else 1) * (errors - self.errors)

    def improve(
        self, real: Decisions, env: BranchedRollouts, discount: float, rates: Array, rng: np.random.Generator
    ) -> None:
        """`rates` has a share of the learning rates for each update of the actor."""
        hyper = self.hyper
        count = round(hyper.batch_size * hyper.imagined_share * self.trust)
        wanted_entropy = hyper.choice_entropy if self._groups else hyper.entropy

        def sampled(z: Array) -> Array:
            policy = self.policy(z.T)
            return policy.action(policy.noise(rng)).T

        for update, rate in enumerate(rates.tolist()):
            if count and update % hyper.imagined_every == 0:
                draws = min(hyper.imagined_every, len(rates) - update) * hyper.critic_updates * count
                wanted = max(count, draws // hyper.imagined_reuse)
                imagined = env.rollouts(wanted, self.rollout_length, sampled, rng)
            for _ in range(hyper.critic_updates):
                batch = real.take(rng.integers(real.size, size=hyper.batch_size - count))
                if count:
                    batch = Decisions.join([batch, imagined.take(rng.integers(imagined.size, size=count))])
                entropy = self._update_critic(batch, discount, rate, rng)
            self._update_actor(batch.z, rate, rng)
            self._cooling *= float(np.exp(hyper.temperature_lr * np.clip(wanted_entropy - entropy, -1, 1)))
            self.critic.network.update_average(hyper.target_rate)
            self._updates += 1
            self.actor.update_average(1 / max(1, hyper.averaged_share * self._updates))
        require_finite("the policy or its value", *self.actor.weights, *self.critic.network.weights)

    def _update_critic(self, batch: Decisions, discount: float, rate: float, rng: np.random.Generator) -> float:
        """One soft Bellman backup. Returns the policy's mean entropy, in its `entropy_unit`."""
        policy = self.distribution(self._passes.forward(batch.z_next)[0])
        noise = policy.noise(rng)
        a_next = policy.action(noise)
        log_density = policy.log_density(noise, a_next)
        values = self.critic(batch.z_next, a_next, target=True).mean(axis=0) - self.temperature * log_density
        targets = batch.reward + discount * batch.survival * values
        self.critic.learn(batch.z, batch.a, targets, rate * self.hyper.critic_lr, self.hyper.weight_decay)
        return -float(log_density.mean()) / policy.entropy_unit

    def _update_actor(self, z: Array, rate: float, rng: np.random.Generator) -> None:
        policy = self.distribution(self._passes.forward(z)[0])
        d_outputs = self._policy_gradient(policy, self.critic, z, self.temperature, rng)
        if self.behaviour:
            d_outputs += policy.gradient_through_expected(self.behaviour.penalty_gradient(z, policy.expected))
        gradient = self._passes.weight_gradient(d_outputs[None])
        self.actor.descend(gradient, rate * self.hyper.actor_lr, self.hyper.weight_decay)
