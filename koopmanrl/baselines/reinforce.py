"""REINFORCE: one step along the Monte Carlo policy gradient after each episode."""

from itertools import accumulate

import numpy as np

from koopmanrl.core.arrays import Array, require_finite, standardise
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.seeds import stream
from koopmanrl.core.settings import ActorSettings, discount
from koopmanrl.data.episode import EpisodeStream
from koopmanrl.data.simulator import Simulator
from koopmanrl.policies.gaussian import LOG_STD_HALF_RANGE, GaussianPolicy, log_std
from koopmanrl.policies.layers import Shape, initial_parameters
from koopmanrl.published.adam import Parameters
from koopmanrl.published.network import Network, workspaces
from koopmanrl.training.learner import Episode, Learner, Report


def discounted_returns(rewards: list[float], gamma: float) -> Array:
    return np.array(list(accumulate(reversed(rewards), lambda later, reward: reward + gamma * later))[::-1])


def score_gradient(actor: Parameters, shape: Shape, x: Array, z: Array, advantage: Array) -> float:
    """Fill the actor's gradient of −mean(advantage·log π), for draws z before squashing. Returns that loss.

    The squashing's share of log π does not depend on the parameters, and is left out.
    """
    network = Network(actor.values, actor.gradient, shape, *workspaces(1, len(x), shape[1], x.dtype))
    mean, std_head = np.split(network.forward(x), 2, axis=1)
    std_head = np.tanh(std_head)
    log_sigma = log_std(std_head)
    sigma = np.exp(log_sigma)
    noise = (z - mean) / sigma
    weight = -advantage[:, None] / len(x)
    network.backward(weight * np.hstack([noise / sigma, (noise**2 - 1) * LOG_STD_HALF_RANGE * (1 - std_head**2)]))
    return float((weight * (-(noise**2) / 2 - log_sigma - np.log(2 * np.pi) / 2)).sum())


def autograd_score_gradient(actor: Parameters, shape: Shape, *arrays: Array, device: str = "cuda") -> float:
    """The same in torch, for `--cuda` and for the tests."""
    import torch

    from koopmanrl.published.autograd import gaussian

    flat, x, z, advantage = (torch.tensor(array, device=device) for array in (actor.values, *arrays))
    loss = -(advantage * gaussian(flat.requires_grad_(), shape, x).log_prob(z).sum(dim=1)).mean()
    actor.gradient[:] = torch.autograd.grad(loss, flat)[0].numpy(force=True)
    return loss.item()


@checkpointed
class Reinforce(Learner):
    _actor: Parameters
    _episodes: EpisodeStream

    def __init__(self, settings: ActorSettings, simulator: Simulator) -> None:
        if simulator.offer:
            simulator.offer.warn_if_unread()
        self._settings = settings
        self._simulator = simulator
        self.total = settings.total_timesteps
        self._shape = (simulator.state_size, settings.hidden_size, 2 * simulator.action_size)
        self._actor = Parameters.of(
            initial_parameters(*self._shape, stream(settings.seed, "networks")).astype(settings.dtype)
        )
        self._episodes = EpisodeStream(simulator, settings.seed)

    def advance(self) -> Report:
        settings = self._settings
        policy = self.policy()
        rng = stream(settings.seed, "actions", self.done)
        states = []
        draws = []
        rewards = []
        while self.done < self.total:
            x = self._episodes.x
            z = policy.before_squashing(x, rng)
            require_finite("the actor's action", z)
            step = self._episodes.step(policy.units.undo(np.tanh(z)))
            states.append(x)
            draws.append(z)
            rewards.append(step.reward)
            self.done = self.env_steps = self.done + 1
            if step.over:
                break
        if not step.whole:
            return Report(self.done)
        gamma = discount(settings.gamma, self._simulator.episode_steps)
        advantage = standardise(discounted_returns(rewards, gamma).astype(settings.dtype))
        gradient = autograd_score_gradient if settings.cuda else score_gradient
        loss = gradient(
            self._actor, self._shape, np.array(states, settings.dtype), np.array(draws, settings.dtype), advantage
        )
        self._actor.step(settings.policy_lr)
        require_finite("the actor's loss or parameters", loss, self._actor.values)
        return Report(self.done, [Episode(self.done, step.whole[1], step.whole[0])], {"actor_loss": loss})

    def policy(self) -> GaussianPolicy:
        n, hidden, _ = self._shape
        return GaussianPolicy(n, self._simulator.low, self._simulator.high, None, hidden, self._actor.values.copy())
